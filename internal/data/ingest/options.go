package ingest

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/readoption"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/sys/charset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// CheckOptions returns an error for an option whose value would be invalid for any source. The message starts with
// the name of the option.
func CheckOptions(spec *assayv1.DatasetSpec) error {
	if spec == nil {
		return nil
	}
	if err := cmp.Or(
		checkChoices(spec),
		checkAmount(dataset.Validation, spec.GetValidation()),
		checkAmount(dataset.Test, spec.GetTest()),
	); err != nil {
		return err
	}
	for i, name := range spec.GetInputs() {
		if slices.Contains(spec.GetInputs()[:i], name) {
			return fmt.Errorf("inputs names %.100q twice; list each array only once", name)
		}
	}
	size := spec.GetResize()
	sizeIsValid := len(size) == 2 && min(size[0], size[1]) > 0 &&
		uint64(size[0])*uint64(size[1]) <= dataset.MaxRowValues
	_, isDelimiter := table.Delimiter(spec.GetDelimiter())
	switch sum, err := hex.DecodeString(checksum(spec)); {
	case spec.Checksum != nil && (err != nil || len(sum) != sha256.Size):
		return fmt.Errorf("checksum is %.80q, and must be a SHA-256: 64 hex digits", spec.GetChecksum())
	case len(size) > 0 && !sizeIsValid:
		return fmt.Errorf("resize is %v, and must be a height and a width, with 1 to %d pixels in all",
			size, dataset.MaxRowValues)
	case spec.MaxRows != nil && spec.GetMaxRows() == 0:
		return errors.New("max_rows is 0, and must be at least 1; remove it to read every row")
	case spec.Context != nil && (spec.GetContext() == 0 || spec.GetContext() > dataset.MaxRowValues):
		return fmt.Errorf("context is %d, and must be 1 to %d", spec.GetContext(), dataset.MaxRowValues)
	case spec.Channels != nil && spec.GetChannels() != 1 && spec.GetChannels() != 3:
		return fmt.Errorf("channels is %d, and must be 1 for grey or 3 for colour", spec.GetChannels())
	case spec.Delimiter != nil && !isDelimiter:
		return fmt.Errorf("delimiter is %q, and must be tab, space, or one ASCII character other than a quote",
			spec.GetDelimiter())
	case spec.Label != nil && spec.GetLabel() == "":
		return errors.New("label is empty; name a column, or remove it")
	case spec.SlotsBy != nil && spec.GetSlotsBy() == "":
		return errors.New("slots_by is empty; set it to file or to a column, or remove it")
	case spec.Charset != nil:
		return charset.Check(spec.GetCharset())
	}
	return nil
}

// checkChoices returns an error if an option that takes one of a few words has another value.
func checkChoices(spec *assayv1.DatasetSpec) error {
	for _, field := range readoption.Fields() {
		if choices := readoption.Choices[field.Name()]; choices != nil && spec.ProtoReflect().Has(field) {
			value := spec.ProtoReflect().Get(field).String()
			if err := oneOf(string(field.Name()), &value, choices...); err != nil {
				return err
			}
		}
	}
	return nil
}

func oneOf(option string, value *string, choices ...string) error {
	if value != nil && !slices.Contains(choices, *value) {
		return fmt.Errorf("%s is %q, and must be one of %s", option, *value, strings.Join(choices, ", "))
	}
	return nil
}

// checkOptions returns an error if spec sets an option that the format would ignore.
func (f *format) checkOptions(spec *assayv1.DatasetSpec) error {
	taken := strings.Fields(f.options + " validation test max_rows checksum format file partial")
	for _, name := range readoption.Given(spec) {
		if !slices.Contains(taken, name) {
			return fmt.Errorf("%s does not apply to %s; remove it, or set format if the source is something else",
				name, f.noun)
		}
	}
	return nil
}
