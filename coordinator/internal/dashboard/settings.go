package dashboard

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/assay/assay/internal/data/readoption"
	"github.com/assay/assay/internal/job/jobspec"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A setting describes one field of a job spec, or one option for reading a file, so that a page can offer it.
type setting struct {
	Name string `json:"name"` // Name is the field's path, such as optimizer.adam.lr.
	// Type is text, whole, long, real or boolean for a value. It is choice for a message that has one of several kinds,
	// and section for any other message. The fields of a message follow it in the list.
	Type    string   `json:"type"`
	List    bool     `json:"list"`
	Choices []string `json:"choices"`
	Help    string   `json:"help"`
}

// unlisted matches the fields of a job spec that no form should offer. They are paths, which a server refuses, the
// fields that say which data and model a job has, and those that the cluster fills in.
var unlisted = regexp.MustCompile(
	`\.(path|source)$|^(extends|dataset\.(name|hash|reading)|model\.onnx\.hash|model\.pretrained\..*)$`)

var (
	valueTypes = map[protoreflect.Kind]string{
		protoreflect.StringKind: "text", protoreflect.Uint32Kind: "whole", protoreflect.Uint64Kind: "long",
		protoreflect.DoubleKind: "real", protoreflect.BoolKind: "boolean",
	}
	jobChoices = map[string][]string{"workers": {jobspec.Invited, jobspec.Anyone}, "keep": {"last", "best"}}
	// flagWording turns the help of a flag into that of a field.
	flagWording = strings.NewReplacer("`", "", "(=false", "(false")
)

func valueSetting(name string, field protoreflect.FieldDescriptor, choices []string) setting {
	return setting{
		Name: name, Type: valueTypes[field.Kind()], List: field.IsList(), Choices: append([]string{}, choices...),
	}
}

// jobSettings lists the settings of a message of a job spec. prefix is the message's path, and ends in a dot.
func jobSettings(prefix string, message protoreflect.MessageDescriptor) (list []setting) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		name, inner := prefix+string(field.Name()), field.Message()
		if unlisted.MatchString(name) || slices.Contains(readoption.Fields(), field) {
			continue
		} else if inner == nil {
			list = append(list, valueSetting(name, field, jobChoices[name]))
			continue
		}
		own := setting{Name: name, Type: "section", Choices: []string{}}
		if kinds := inner.Oneofs().ByName("kind"); kinds != nil {
			own.Type = "choice"
			for k := range kinds.Fields().Len() {
				own.Choices = append(own.Choices, string(kinds.Fields().Get(k).Name()))
			}
		}
		// The choice of its parent stands for a kind, and every job has a dataset.
		if oneof := field.ContainingOneof(); (oneof == nil || oneof.Name() != "kind") && name != "dataset" {
			list = append(list, own)
		}
		list = append(list, jobSettings(name+".", inner)...)
	}
	return list
}

// settings handles GET /api/settings, which lists the settings of a job and the options for reading a file. Both lists
// come from the API's own descriptors, so the form for a new job cannot fall behind them.
func settings(http.ResponseWriter, *http.Request) (any, error) {
	var reading []setting
	for _, field := range readoption.Fields() {
		option := valueSetting(string(field.Name()), field, readoption.Choices[field.Name()])
		option.Help = flagWording.Replace(readoption.Help[field.Name()])
		reading = append(reading, option)
	}
	job := jobSettings("", new(assayv1.JobSpec).ProtoReflect().Descriptor())
	return map[string][]setting{"job": job, "reading": reading}, nil
}
