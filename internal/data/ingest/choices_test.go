package ingest

import (
	"slices"
	"testing"

	"github.com/assay/assay/internal/data/readoption"
)

func TestTheChoicesOfFormatAreTheFormats(t *testing.T) {
	var names []string
	for _, f := range formats {
		names = append(names, f.name)
	}
	if choices := readoption.Choices["format"]; !slices.Equal(choices, names) {
		t.Errorf("the choices are %v, and the formats %v", choices, names)
	}
}
