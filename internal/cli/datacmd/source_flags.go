package datacmd

import (
	"encoding/csv"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/data/readoption"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// SourceFlags gives a command one flag for each option that a job file has for reading a dataset, or for only the named
// options. The returned function combines the values of those flags with a source's path or URL.
func SourceFlags(cmd *cobra.Command, only ...string) func(source string) ingest.Config {
	options := new(assayv1.DatasetSpec)
	for _, field := range readoption.Fields() {
		if only != nil && !slices.Contains(only, string(field.Name())) {
			continue
		}
		name := strings.ReplaceAll(string(field.Name()), "_", "-")
		value := optionFlag{spec: options.ProtoReflect(), field: field}
		flag := cmd.Flags().VarPF(value, name, "", readoption.Help[field.Name()])
		if field.Kind() == protoreflect.BoolKind {
			flag.NoOptDefVal = "true"
		}
	}
	return func(source string) ingest.Config {
		c := fromSource(source)
		proto.Merge(c.Spec, options)
		return c
	}
}

// shareContextFlag gives --context two meanings on a command that has SourceFlags. A number is the length of a row of
// text, and any other value is the login file, as it is for other commands.
func (a *commands) shareContextFlag(cmd *cobra.Command) {
	f := cmd.Flags().Lookup("context")
	f.Value = contextFlag{length: f.Value, loginFile: &a.Target.Context}
	f.Usage = "a `number` is the bytes in a row of plain text (default 64) or the most tokens in a row (1024), " +
		"and anything else is the file that holds the login; give it twice for both"
}

// A contextFlag is the value of a --context flag that sets the length of a row of text if it is given a number, and the
// path of the login file otherwise.
type contextFlag struct {
	length    pflag.Value
	loginFile *string
}

func (f contextFlag) String() string { return *f.loginFile }
func (f contextFlag) Type() string   { return "string" }

// SettingGiven reports whether the flag has named a login file. Only that meaning of the flag may also come from a
// variable or a settings file.
func (f contextFlag) SettingGiven() bool { return *f.loginFile != "" }

func (f contextFlag) Set(text string) error {
	_, notNumber := strconv.ParseFloat(text, 64)
	if notNumber == nil {
		return f.length.Set(text)
	}
	*f.loginFile = text
	return nil
}

// An optionFlag is the value of a flag that sets one field of an assayv1.DatasetSpec. The field stays unset unless the
// flag is given, since an unset option does not mean the same as zero.
type optionFlag struct {
	spec  protoreflect.Message
	field protoreflect.FieldDescriptor
}

func (f optionFlag) String() string { return "" }
func (f optionFlag) Type() string   { return f.field.Kind().String() }

// CommandLineOnly keeps variables and settings files from setting the flag.
func (optionFlag) CommandLineOnly() {}

func (f optionFlag) Set(text string) error {
	if !f.field.IsList() {
		value, err := f.parse(text)
		f.spec.Set(f.field, value)
		return err
	}
	items, err := csv.NewReader(strings.NewReader(text)).Read() // so that a name may hold a comma
	if err != nil {
		return errors.New("the value must be a list with commas between its items")
	}
	for _, item := range items {
		value, err := f.parse(strings.TrimSpace(item))
		if err != nil {
			return err
		}
		f.spec.Mutable(f.field).List().Append(value)
	}
	return nil
}

// parse converts the text of one value to the type of the flag's field.
func (f optionFlag) parse(text string) (protoreflect.Value, error) {
	unless := func(err error, want string) error {
		if err != nil {
			return errors.New("the value must be " + want)
		}
		return nil
	}
	switch f.field.Kind() {
	case protoreflect.BoolKind:
		value, err := strconv.ParseBool(text)
		return protoreflect.ValueOfBool(value), unless(err, "true or false")
	case protoreflect.DoubleKind:
		value, err := strconv.ParseFloat(text, 64)
		return protoreflect.ValueOfFloat64(value), unless(err, "a number")
	case protoreflect.Uint32Kind:
		value, err := strconv.ParseUint(text, 10, 32)
		return protoreflect.ValueOfUint32(uint32(value)), unless(err, "a whole number, with a comma before any other")
	default:
		return protoreflect.ValueOfString(text), nil
	}
}
