package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

// toJSONName is the name under which templates call toJSON. The library's own tojson cannot be replaced, and with an
// indent it sorts an object's members, which changes how Llama 3 shows its tools.
const toJSONName = "assay_tojson"

// toJSONFilter matches a use of the filter tojson in a template.
var toJSONFilter = regexp.MustCompile(`\|\s*tojson\b`)

// toJSON is the filter tojson of transformers, which writes a value as Python's json.dumps does.
func toJSON(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
	if len(args) != 1 {
		return jinja.Undefined(), errors.New("the options of tojson must be given by name")
	}
	w := jsonWriter{
		comma: ", ", colon: ": ", indent: -1,
		sorted: options["sort_keys"].IsTruthy(), ascii: options["ensure_ascii"].IsTruthy(),
	}
	if indent := options["indent"]; indent.IsInt() {
		w.comma, w.indent = ",", int(indent.AsInt())
	}
	if separators := options["separators"]; separators.IsList() {
		w.comma, w.colon = separators.AsList().Get(0).AsString(), separators.AsList().Get(1).AsString()
	}
	return jinja.NewString(w.value(args[0], 0)), nil
}

// A jsonWriter holds the options of one call of tojson.
type jsonWriter struct {
	comma, colon  string
	indent        int // the spaces for each level, or -1 to write one line
	sorted, ascii bool
}

func (w jsonWriter) value(v jinja.Value, depth int) string {
	var items []string
	switch {
	case v.IsString():
		return w.quote(v.AsString())
	case v.IsBool():
		return strconv.FormatBool(v.AsBool())
	case v.IsFloat():
		return pythonFloat(v.AsFloat())
	case v.IsInt():
		return strconv.FormatInt(v.AsInt(), 10)
	case v.IsList():
		for _, item := range v.AsList().Items {
			items = append(items, w.value(item, depth+1))
		}
		return "[" + w.join(items, depth) + "]"
	case v.IsDict():
		names := v.AsDict().Keys
		if w.sorted {
			names = slices.Sorted(slices.Values(names))
		}
		for _, name := range names {
			items = append(items, w.quote(name)+w.colon+w.value(v.AsDict().Data[name], depth+1))
		}
		return "{" + w.join(items, depth) + "}"
	}
	return "null"
}

// join lays out the items of a list or an object that is nested to the given depth.
func (w jsonWriter) join(items []string, depth int) string {
	if w.indent < 0 || len(items) == 0 {
		return strings.Join(items, w.comma)
	}
	outer := "\n" + strings.Repeat(" ", w.indent*depth)
	inner := outer + strings.Repeat(" ", w.indent)
	return inner + strings.Join(items, w.comma+inner) + outer
}

// quote writes a JSON string. Package json escapes more characters than Python does.
func (w jsonWriter) quote(text string) string {
	const short, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	var out strings.Builder
	for _, r := range text {
		if i := strings.IndexRune(short, r); i >= 0 {
			out.WriteString(`\` + letters[i:i+1])
		} else if r >= ' ' && (r <= '~' || !w.ascii) {
			out.WriteRune(r)
		} else {
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		}
	}
	return `"` + out.String() + `"`
}

// pythonFloat writes a number as Python does: 2.0, 0.0001, 1e-05 and 1e+16.
func pythonFloat(x float64) string {
	if size := max(x, -x); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	text := strconv.FormatFloat(x, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// decode converts JSON to a template's value. An object keeps the order of its members, which templates print.
func decode(data json.RawMessage) (jinja.Value, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decodeNext(decoder)
}

func decodeNext(decoder *json.Decoder) (jinja.Value, error) {
	token, err := decoder.Token()
	if err != nil {
		return jinja.Undefined(), err
	}
	if number, isNumber := token.(json.Number); isNumber {
		if whole, err := number.Int64(); err == nil {
			return jinja.NewInt(whole), nil
		}
		fraction, err := number.Float64()
		return jinja.NewFloat(fraction), err
	} else if _, opens := token.(json.Delim); !opens {
		return jinja.FromGoValue(token), nil
	}
	var items []jinja.Value // In an object, these are names and values by turns.
	for decoder.More() {
		item, err := decodeNext(decoder)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil || token == json.Delim('[') {
		return jinja.NewList(items), err
	}
	object := jinja.NewDict()
	for i := 0; i < len(items); i += 2 {
		object.AsDict().Set(items[i].AsString(), items[i+1])
	}
	return object, nil
}
