package onnx

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// The exported file of a table's model has one input for each column. Nodes in front of the wrapper join those columns
// into the rows that the graph takes. Parse takes these nodes off again, since Assay reads a table itself.

const (
	// columnsPrefix starts the name of each node that joins the columns.
	columnsPrefix = wrapperPrefix + "columns/"
	// columnsKey is the metadata key of the hash of those nodes and inputs, which shows that they are unchanged.
	columnsKey = "assay_columns"
	// maxNamedColumns keeps those nodes within maxNodes. The model of a wider table takes whole rows.
	maxNamedColumns = 4096
	// mlDomain is the domain of LabelEncoder, which takes text from version 2 on.
	mlDomain, mlOpset = "ai.onnx.ml", 2
	// stringType is ONNX's number for a tensor of texts.
	stringType = 8
)

// A columnJoin builds the nodes that turn a table's columns into rows of float64.
type columnJoin struct {
	chain
	// means holds the value of each input that stands in for a missing one. It is nil unless training filled cells in.
	means []float64
}

// takeColumns makes a file take a table's columns in place of its one input, whose rows have the given shape.
func takeColumns(file *onnxpb.Model, columns []dataset.Column, means []float64, row graph.Shape) {
	g, j := file.GetGraph(), columnJoin{means: means}
	rows, taken := inputOf(g), valueNames(g)
	var (
		inputs []*onnxpb.ValueInfo
		parts  []string
	)
	axis := j.ints("columns/axis", graph.Shape{1}, 1)
	for i, c := range columns {
		name := c.Name
		for taken[name] {
			name += "_"
		}
		taken[name] = true
		input, prefix := batchOf(name, doubleType, nil), fmt.Sprintf("columns/%d/", i)
		if dims := dimensions(rows); len(dims) > 0 && dims[0].GetDimValue() > 0 {
			dimensions(input)[0].Value = dims[0].GetValue()
		}
		part := j.add(prefix+"cells", "Unsqueeze", nil, name, axis)
		if len(c.Categories) > 0 {
			setElementType(input, stringType)
			part = j.oneHot(prefix, part, c)
			importML(file)
		}
		inputs, parts = append(inputs, input), append(parts, part)
	}
	x := j.add("columns/joined", "Concat", Attributes{"axis", 1}, parts...)
	if means != nil {
		x = j.add("columns/filled", "Where", nil,
			j.add("columns/is_missing", "IsNaN", nil, j.cast("columns/narrow", x, doubleType, floatType)),
			j.doubles("columns/means", means...), x)
	}
	if len(row) != 1 {
		shape := append([]int64{-1}, int64s(row)...)
		x = j.add("columns/shaped", "Reshape", nil, x, j.ints("columns/shape", graph.Shape{len(shape)}, shape...))
	}
	j.cast("columns/typed", x, doubleType, elementType(rows))
	nodes := j.endIn(rows.GetName())
	g.Node, g.ValueInfo = slices.Concat(nodes, g.GetNode()), append(g.GetValueInfo(), rows)
	others := slices.DeleteFunc(g.GetInput(), func(v *onnxpb.ValueInfo) bool { return v == rows })
	g.Input = slices.Concat(inputs, others)
	entry := &onnxpb.Entry{Key: new(columnsKey), Value: new(columnsHash(nodes, inputs))}
	file.MetadataProps = append(file.GetMetadataProps(), entry)
}

func (j *columnJoin) doubles(name string, values ...float64) string {
	return j.add(name, "Constant", Attributes{"value", newTensor(doubleType, graph.Shape{len(values)}, values...)})
}

// oneHot turns a column of texts into one input for each category. A text that names no category is filled in if
// training filled cells in. Otherwise it makes the runtime fail, since any answer for it would be wrong.
func (j *columnJoin) oneHot(prefix, cells string, c dataset.Column) string {
	count := len(c.Categories)
	unknown := slices.Index(c.Categories, dataset.NoCategory)
	if unknown < 0 || j.means == nil {
		unknown = count
	}
	texts, numbers := spellings(c.Categories)
	number := j.add(prefix+"number", "LabelEncoder",
		Attributes{"keys_strings", texts, "values_int64s", numbers, "default_int64", unknown}, cells)
	j.nodes[len(j.nodes)-1].Domain = new(mlDomain)
	all := j.ints(prefix+"numbers", graph.Shape{count}, int64s(graph.Axes(0, count))...)
	if j.means == nil { // The number of an unknown text is out of range, and a runtime's error names this node.
		number = j.add(fmt.Sprintf("%sthe model has never seen this value of %s", prefix, c.Name), "Gather", nil,
			all, number)
	}
	hot := j.cast(prefix+"one_hot", j.add(prefix+"matches", "Equal", nil, number, all), boolType, doubleType)
	if j.means == nil || unknown < count {
		return hot
	}
	isUnknown := j.add(prefix+"is_unknown", "Equal", nil, number, j.ints(prefix+"unknown", nil, int64(unknown)))
	return j.add(prefix+"or_missing", "Where", nil, isUnknown, j.doubles(prefix+"missing", math.NaN()), hot)
}

// spellings returns the texts that stand for some categories, and the number of the category of each. Beside its name,
// a category is known as programs write it: in another case, or a whole number with ".0" after it.
func spellings(categories []string) (texts []string, numbers []int) {
	const ambiguous = -1
	exact, others := map[string]bool{}, map[string]int{}
	for i, name := range categories {
		texts, numbers, exact[name] = append(texts, name), append(numbers, i), true
	}
	var order []string
	for i, name := range categories {
		lower := strings.ToLower(name)
		_, first := utf8.DecodeRuneInString(lower)
		variants := []string{lower, strings.ToUpper(name), strings.ToUpper(lower[:first]) + lower[first:]}
		if _, err := strconv.Atoi(name); err == nil {
			variants = []string{name + ".0"}
		}
		for _, text := range variants {
			if earlier, found := others[text]; !found {
				others[text], order = i, append(order, text)
			} else if earlier != i {
				others[text] = ambiguous
			}
		}
	}
	for _, text := range order {
		if !exact[text] && others[text] != ambiguous {
			texts, numbers = append(texts, text), append(numbers, others[text])
		}
	}
	return texts, numbers
}

// valueNames returns the names that a graph gives to its values, which a column's input cannot have too.
func valueNames(g *onnxpb.Graph) map[string]bool {
	names := map[string]bool{"": true}
	for _, v := range g.GetInput() {
		names[v.GetName()] = true
	}
	for _, t := range g.GetInitializer() {
		names[t.GetName()] = true
	}
	for _, n := range g.GetNode() {
		for _, name := range n.GetOutput() {
			names[name] = true
		}
	}
	return names
}

// importML makes a file import the domain of LabelEncoder.
func importML(file *onnxpb.Model) {
	isML := func(set *onnxpb.OperatorSet) bool { return set.GetDomain() == mlDomain }
	set := &onnxpb.OperatorSet{Domain: new(mlDomain), Version: new(int64(mlOpset))}
	file.OpsetImport = append(slices.DeleteFunc(file.GetOpsetImport(), isML), set)
}

func columnsHash(nodes []*onnxpb.Node, inputs []*onnxpb.ValueInfo) string {
	return blob.Sum(marshal(&onnxpb.Graph{Node: nodes, Input: inputs})).String()
}

// takeRows undoes takeColumns. It leaves a file as it is if another program has changed the nodes that it added.
func takeRows(file *onnxpb.Model) {
	g, nodes, columns := file.GetGraph(), 0, 0
	for ; nodes < len(g.GetNode()) && strings.HasPrefix(g.GetNode()[nodes].GetName(), columnsPrefix); nodes++ {
		if g.GetNode()[nodes].GetOpType() == "Unsqueeze" {
			columns++
		}
	}
	if nodes == 0 || columns > len(g.GetInput()) ||
		lookup(file.GetMetadataProps(), columnsKey) != columnsHash(g.GetNode()[:nodes], g.GetInput()[:columns]) {
		return
	}
	isRows := func(v *onnxpb.ValueInfo) bool { return slices.Contains(g.GetNode()[nodes-1].GetOutput(), v.GetName()) }
	at := slices.IndexFunc(g.GetValueInfo(), isRows)
	if at < 0 {
		return
	}
	g.Input = append([]*onnxpb.ValueInfo{g.GetValueInfo()[at]}, g.GetInput()[columns:]...)
	g.Node, g.ValueInfo = g.GetNode()[nodes:], slices.Delete(g.GetValueInfo(), at, at+1)
	isHash := func(e *onnxpb.Entry) bool { return e.GetKey() == columnsKey }
	file.MetadataProps = slices.DeleteFunc(file.GetMetadataProps(), isHash)
}
