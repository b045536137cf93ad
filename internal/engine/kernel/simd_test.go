package kernel

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// The generator hands out the registers of AVX-512 when the first 16 run out. A machine that has AVX-512 would run such
// a routine and pass every other test.
func TestTheAVX2RoutinesUseOnlyTheirOwnRegisters(t *testing.T) {
	text, err := os.ReadFile("asm_amd64.s")
	if err != nil {
		t.Fatal(err)
	}
	foreign, checked := regexp.MustCompile(`\b([XY](1[6-9]|[23]\d)|[ZK]\d+)\b`), 0
	for routine := range strings.SplitSeq(string(text), "\nTEXT ·") {
		if name, _, _ := strings.Cut(routine, "("); strings.HasSuffix(name, "AVX2") {
			checked++
			if register := foreign.FindString(routine); register != "" {
				t.Errorf("%s uses the register %s", name, register)
			}
		}
	}
	if checked == 0 {
		t.Error("asm_amd64.s has no routine for AVX2")
	}
}
