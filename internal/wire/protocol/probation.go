package protocol

import "fmt"

// ProbationText tells a worker's owner what probation means, given how many tasks of it are left.
func ProbationText(tasksLeft uint32) string {
	return fmt.Sprintf("%d more of its tasks must pass an audit; until then each is computed twice, and paid in full",
		tasksLeft)
}
