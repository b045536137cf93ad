package onnx

import (
	"bytes"
	"fmt"
	"slices"
)

// warn fills in the model's Warnings. renamed lists the weights whose names the exporter made up.
func (m *Model) warn(o origin, uses map[string][]use, renamed []string) {
	add := func(format string, args ...any) {
		const most = 20 // the warnings are stored with the job, so their number is limited
		if len(m.Warnings) < most {
			m.Warnings = append(m.Warnings, fmt.Sprintf("%.1000s", fmt.Sprintf(format, args...)))
		}
	}
	if len(renamed) > 0 || o.optimized {
		add("the exporter has folded, merged or renamed tensors (%s), "+
			"so the trained weights will not load back into the PyTorch module, even where a name has survived; "+
			"export with optimize=False to keep them", firstFew(append(renamed, o.missing...), 3))
	} else if len(o.missing) > 0 {
		add("the file lacks %s of the module, being tied to another or unused; load the weights with strict=False",
			firstFew(o.missing, 3))
	}
	isLookup := func(u use) bool { return u.node.GetOpType() == "Gather" }
	for _, t := range m.Tensors {
		if len(t.Shape) != 2 || !o.pytorch || !slices.ContainsFunc(uses[t.Name], isLookup) {
			continue
		}
		if len(o.roles) == 0 && slices.ContainsFunc(uses[t.Name], func(u use) bool { return !isLookup(u) }) {
			add("%q may be tied to a tensor that the file lacks; if so, load the weights with strict=False", t.Name)
		}
		if row := zeroRow(m.initializers[t.Name].GetRawData(), 4*t.Shape[1]); row >= 0 {
			add("row %d of %q is all zeros, as under padding_idx, which the file does not record; "+
				"it trains like any other", row, t.Name)
		}
	}
}

// zeroRow returns the index of the first row of a table that is all zeros, or -1 if there is none.
func zeroRow(table []byte, rowBytes int) int {
	zeros := make([]byte, rowBytes)
	rows := slices.Collect(slices.Chunk(table, rowBytes))
	return slices.IndexFunc(rows, func(row []byte) bool { return bytes.Equal(row, zeros) })
}
