package npy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/ingest/unpack"
)

func values(t *testing.T, dtype, rest, data string) string {
	source := unpack.New(t.Context(), func(string, int64, int64) {})
	defer source.Close()
	text := fmt.Sprintf("{'descr': %s, %s}\n", dtype, rest)
	a, err := Open(source.Bytes("a", fmt.Appendf(nil, "%s\x02\x00%c\x00\x00\x00%s%s", magic, len(text), text, data)))
	if err != nil {
		return err.Error()
	}
	rows, err := a.Rows()
	if err != nil {
		return err.Error()
	}
	defer rows.Close()
	var all []float64
	for range a.Shape[0] {
		row, err := rows.Next()
		if err != nil {
			return err.Error()
		}
		for i := range a.Values() {
			all = append(all, a.Number(row, i))
		}
	}
	return fmt.Sprint(all)
}

func TestTypes(t *testing.T) {
	for _, c := range [][3]string{
		{"'|b1'", "\x00\x01", "[0 1]"},
		{"'|i1'", "\x80\x7f", "[-128 127]"},
		{"'>i2'", "\xff\xfe\x01\x00", "[-2 256]"},
		{"'<u2'", "\xff\xfe\x01\x00", "[65279 1]"},
		{"'<i4'", "\xfe\xff\xff\xff\x00\x00\x01\x00", "[-2 65536]"},
		{"'>u8'", "\x80\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x07", "[9.223372036854776e+18 7]"},
		{"'<f2'", "\x00\xc1\x01\x00", "[-2.5 5.960464477539063e-08]"},
		{"'>f2'", "\x7b\xff\xfc\x00", "[65504 -Inf]"},
		{"'>f4'", "\x3f\xc0\x00\x00\xc0\x00\x00\x00", "[1.5 -2]"},
		{"'<c8'", "", "c8, is not read"},
		{"'<M8[ns]'", "", "M8[ns], is not read"},
		{"[('a', '<f4')]", "", "named fields"},
	} {
		if got := values(t, c[0], "'fortran_order': False, 'shape': (2L,)", c[1]); !strings.Contains(got, c[2]) {
			t.Errorf("%s: got %s, want %s", c[0], got, c[2])
		}
	}
}

func TestFortranOrderAcrossBlocks(t *testing.T) {
	defer func(n int) { blockBytes = n }(blockBytes)
	blockBytes = 12 // A block then holds two of the three rows.
	var data []byte
	for i := range byte(18) {
		data = append(data, i%3*6+i/3%2*3+i/6)
	}
	const rest = "'shape': (3, 2, 3), 'fortran_order': True"
	if got := values(t, "'|u1'", rest, string(data)); got != "[0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17]" {
		t.Error(got)
	}
	if got := values(t, "'|u1'", rest, string(data[1:])); !strings.Contains(got, "its header promises") {
		t.Error(got)
	}
}
