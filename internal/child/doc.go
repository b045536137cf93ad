// Package child ties a process that this one starts to its life.
package child
