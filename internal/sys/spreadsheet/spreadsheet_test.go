package spreadsheet

import (
	"errors"
	"strings"
	"testing"
)

func TestFormulasBecomeTextAndNumbersStay(t *testing.T) {
	const indented = " "
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", "@SUM(A1)": "'@SUM(A1)", "-2+3": "'-2+3", "a;=b": "a;'=b", "＝1": "'＝1",
		indented + "+x": "' +x",
		"-1.5e-07":      "-1.5e-07", "-1": "-1", ">50K": ">50K", "a-b": "a-b", "-1\n=2": "\"'-1\n'=2\"",
	} {
		var out strings.Builder
		w := NewWriter(&out)
		if err := errors.Join(w.Write([]string{cell}), w.Flush()); err != nil || out.String() != want+"\n" {
			t.Errorf("%q is written as %q, %v, and should be %q", cell, &out, err, want)
		}
	}
}
