// Package proc makes a child process end when its parent does.
package proc
