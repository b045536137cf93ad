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

// sourceFlagHelp has the help text of each flag for reading a dataset, by the name of its field in assayv1.DatasetSpec.
var sourceFlagHelp = map[protoreflect.Name]string{
	"label":           "the `column` of a table that holds the labels, or several; for CIFAR-100, fine or coarse",
	"resize":          "bring images to this `HEIGHT,WIDTH`",
	"validation":      "hold out this `share` or count of the training rows for validation",
	"test":            "hold out this `share` or count of the rows for testing (default 0.1)",
	"max_rows":        "read only this `number` of rows from the start of each split",
	"label_file":      "the `file` that gives each image's label, or a pattern for several (none: go by the folders)",
	"image":           "the `column` that names or holds the images",
	"context":         "the `bytes` in a row of plain text (default 64)",
	"checksum":        "the `SHA-256` that the file or the download must have",
	"format":          "read the source as this `kind`: idx, cifar, npz, images, table or text",
	"file":            "read only this `file` or folder of the source",
	"label_kind":      "read labels as this `kind`: classes or real",
	"channels":        "give images this `number` of channels: 1 or 3",
	"channels_last":   "an array of images has its channels last (=false: first)",
	"skip_unreadable": "leave out images that cannot be decoded",
	"missing":         "the `remedy` for a cell without a value: drop its row, or fill it",
	"ignore":          "leave out these `columns`",
	"categorical":     "read these `columns` as categories",
	"numeric":         "read these `columns` as numbers, and any text in them as missing",
	"spellings":       "the `remedy` for values such as south and South: merge them, or keep them apart",
	"quotes":          "double quotes enclose a table's cells (=false: they are text)",
	"sheet":           "read the sheet of this `name` from a workbook",
	"join":            "read several files of one split as parts of one whole",
	"slots_by":        "give each slot the rows of one file, or of one value of this `column`",
	"delimiter":       "the `character` between cells, or tab or space",
	"decimal":         "the decimal `mark`: point or comma",
	"header":          "the first row names the columns (=false: it is data)",
	"skip_lines":      "pass over this `number` of lines at the top of a table",
	"charset":         "the `encoding` of a file that is not Unicode, such as windows-1252",
	"center":          "keep the precision of columns such as time stamps by centring them (=false: do not)",
	"unseen_classes":  "accept validation and test rows of classes that no training row has",
	"partial":         "read a source that lacks some of its files, or of which many are passed over",
	"inputs":          "read the NumPy arrays of these `names`, as the inputs of a model that has several",
	"prompt":          "with a tokenizer, the `column` that holds the prompts",
	"completion":      "with a tokenizer, the `column` that holds the completions",
	"text":            "with a tokenizer, the `column` that holds the texts",
	"train_on":        "with a tokenizer, the `tokens` to train on: answers or all",
	"chat_template":   "with a tokenizer, put prompts and completions in the model's chat template (=false: do not)",
	"packing":         "with a tokenizer, let short examples share a row in training (=false: do not)",
}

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
		flag := cmd.Flags().VarPF(value, name, "", sourceFlagHelp[field.Name()])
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
