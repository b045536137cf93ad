//go:build unix

package integration

import "testing"

func TestANewAccountsPagesAreEmpty(t *testing.T) {
	v := newVisitor(t)
	v.open("jobs")
	v.sees("There are no jobs yet")
	v.look("jobs-empty")
}
