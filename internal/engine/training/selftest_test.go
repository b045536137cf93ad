package training

import (
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/kernel"
)

func TestSelfTest(t *testing.T) {
	for _, path := range kernel.Paths() {
		e, err := kernel.New(path, 2)
		if err == nil {
			err = SelfTest(CPU(e))
		}
		if err != nil {
			t.Fatal(err)
		}
		if err := selfTest(CPU(e), "another"); err == nil ||
			!strings.Contains(err.Error(), "fails the self-test on the "+path) {
			t.Errorf("with another result: %v", err)
		}
	}
}
