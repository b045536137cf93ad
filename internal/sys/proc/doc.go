// Package proc ties a process that this one starts to its life.
package proc
