// Package readoption lists the fields of a DatasetSpec that say how a source is read, such as label and delimiter.
// The list is apart from package ingest, so that checking a job does not link the dataset readers.
package readoption

import (
	"google.golang.org/protobuf/reflect/protoreflect"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// firstOption is the lowest field number of the DatasetSpec fields that say how a source is read.
const firstOption = 16

// Fields lists the fields of a DatasetSpec that say how a source is read.
func Fields() (options []protoreflect.FieldDescriptor) {
	fields := new(assayv1.DatasetSpec).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if fields.Get(i).Number() >= firstOption {
			options = append(options, fields.Get(i))
		}
	}
	return options
}

// Given returns the names of the reading options (see Fields) that are set in spec.
func Given(spec *assayv1.DatasetSpec) (names []string) {
	for _, field := range Fields() {
		if spec.ProtoReflect().Has(field) {
			names = append(names, string(field.Name()))
		}
	}
	return names
}
