package jobspec

import (
	"slices"

	"github.com/assay/assay/internal/engine/dataset"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// CheckReading returns the error that a job on a dataset would get for this reading. The reading may be nil.
func CheckReading(s *assayv1.DatasetSpec_Reading, data *dataset.Layout) error {
	var r resolver
	r.reading(s, data)
	return r.err
}

// reading checks what a job says about how its table was read, and returns that for the model's card. It returns nil
// if the job says nothing.
func (r *resolver) reading(s *assayv1.DatasetSpec_Reading, data *dataset.Layout) *dataset.Reading {
	const field, mostNames, mostBytes = "dataset.reading", 256, 1 << 10
	if s == nil {
		return nil
	}
	isLong := func(text string) bool { return len(text) > mostBytes }
	r.require(data.Columns != nil, field, "is for a table")
	r.require(len(s.GetLabels()) <= mostNames && len(s.GetNumeric()) <= mostNames &&
		!slices.ContainsFunc(slices.Concat(s.GetLabels(), s.GetNumeric(), []string{s.GetCharset()}), isLong),
		field, "may have lists of up to %d names, each of up to %d bytes", mostNames, mostBytes)
	r.require(len(s.GetDelimiter()) <= 1, field+".delimiter", "must be one ASCII character")
	r.require(slices.Contains([]string{"", "point", "comma"}, s.GetDecimal()), field+".decimal",
		"must be point or comma")
	reading := &dataset.Reading{
		Labels: s.GetLabels(), Delimiter: s.GetDelimiter(), Decimal: s.GetDecimal(), Charset: s.GetCharset(),
		Numeric: s.GetNumeric(),
	}
	for i := 0; s.GetFill() && i < len(data.Mean); i++ {
		reading.Means = append(reading.Means, float64(data.Mean[i])+data.Offset(i))
	}
	err := reading.Validate(data)
	r.require(err == nil, field, "%v", err)
	return reading
}
