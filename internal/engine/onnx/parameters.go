package onnx

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// An ONNX file does not say which of its initializers were trainable parameters. The code in this file works that out
// from the graph signature that PyTorch's newer exporter records, or else from the tensors' names and uses.

// maxConstantValues limits the total number of values in a model's constant tensors.
const maxConstantValues = 1 << 25

// A use is one place where a tensor is read: a node, and the index of that node's input.
type use struct {
	node  *onnxpb.Node
	input int
}

func (u use) statistic() bool { return u.node.GetOpType() == "BatchNormalization" && u.input >= 3 }

// setting reports whether the input has to be known when the graph is built, or holds the class weights of a loss.
func (u use) setting() bool {
	op := u.node.GetOpType()
	return op == "Range" || strings.HasSuffix(op, "Loss") && u.input == 2 ||
		u.input > 0 && slices.Contains([]string{"Clip", "Pow", "Dropout", "Resize", "Pad", "CastLike", "OneHot"}, op)
}

// learnable reports whether the node's settings can have a gradient, as an exponent of Pow and a bound of Clip can.
func (u use) learnable() bool { return u.node.GetOpType() == "Pow" || u.node.GetOpType() == "Clip" }

// weight reports whether the tensor is read where a layer takes its parameters, such as the filters of a Conv.
func (u use) weight() bool {
	op := u.node.GetOpType()
	isLayer := strings.HasSuffix(op, "Normalization") ||
		slices.Contains([]string{"Gemm", "MatMul", "Conv", "ConvTranspose", "PRelu", "Einsum"}, op)
	if op == "RNN" || op == "GRU" || op == "LSTM" {
		return slices.Contains([]int{inputWeights, stateWeights, biases, peepholes}, u.input)
	}
	return strings.HasPrefix(op, "Gather") && u.input == 0 || u.input > 0 && isLayer
}

func (m *Model) uses() map[string][]use {
	uses := map[string][]use{}
	for _, n := range m.allNodes() {
		for i, name := range n.GetInput() {
			uses[name] = append(uses[name], use{n, i})
		}
	}
	return uses
}

// signatureKey is the metadata key under which PyTorch's newer exporter records the graph signature.
const signatureKey = "pkg.torch.export.ExportedProgram.graph_signature"

var (
	signatureLine = regexp.MustCompile(
		`(?m)^\w+: (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.*)'(?: persistent=(\w+))?`)
	exporterName = regexp.MustCompile(`^(onnx::|val_\d|/|\d+$)`)
)

// An origin holds what is known about the module that an ONNX file was exported from.
type origin struct {
	pytorch   bool
	roles     map[string]string // each tensor's role in the graph signature: PARAMETER, BUFFER or neither
	missing   []string          // the module's parameters and buffers that the file lacks
	scaling   map[string]bool   // the tensors that shift or scale the input before any layer
	optimized bool              // whether the exporter optimized the graph for inference
	revision  int
}

func (m *Model) origin() origin {
	g := m.file.GetGraph()
	o := origin{pytorch: m.file.GetProducerName() == "pytorch", roles: map[string]string{}, revision: m.revision}
	for _, line := range signatureLine.FindAllStringSubmatch(lookup(g.GetMetadataProps(), signatureKey), -1) {
		role, name := line[1], line[2]
		if role == "CONSTANT_TENSOR" || line[3] == "False" {
			role = "neither"
		}
		o.roles[name] = role
		if role != "neither" && m.initializers[name] == nil && !strings.HasSuffix(name, "num_batches_tracked") {
			o.missing = append(o.missing, name)
		}
	}
	o.scaling = m.inputScaling()
	// The exporter's optimizer drops tensors, and also turns every Constant node into an initializer.
	isConstant := func(n *onnxpb.Node) bool { return n.GetOpType() == "Constant" }
	o.optimized = len(o.missing) > 0 && !slices.ContainsFunc(g.GetNode(), isConstant)
	return o
}

// folded reports whether PyTorch's exporter has folded BatchNorm layers into other layers. The newer exporter's
// signature lists the statistics of every BatchNorm that the module had. The older exporter records no signature, but
// it renames a convolution's weights when it folds them.
func (m *Model) folded(o origin) bool {
	lost := 0
	for name := range o.roles {
		if strings.HasSuffix(name, "running_var") {
			lost++
		}
	}
	for _, n := range m.file.GetGraph().GetNode() {
		if n.GetOpType() == "BatchNormalization" {
			lost--
		}
	}
	renamed := func(t Tensor) bool { return strings.HasPrefix(t.Name, "onnx::Conv") }
	return o.optimized && lost > 0 || o.pytorch && slices.ContainsFunc(m.Tensors, renamed)
}

func (m *Model) inputScaling() map[string]bool {
	raw, scaling := map[string]bool{m.inputs[0].GetName(): true}, map[string]bool{}
	for _, n := range m.file.GetGraph().GetNode() {
		if len(n.GetInput()) == 0 || len(n.GetOutput()) == 0 || !raw[n.GetInput()[0]] {
			continue
		}
		switch n.GetOpType() {
		case "Sub", "Mul", "Div":
			scaling[n.GetInput()[len(n.GetInput())-1]], raw[n.GetOutput()[0]] = true, true
		case "Identity", "Cast", "Transpose", "Reshape", "Flatten":
			raw[n.GetOutput()[0]] = true
		}
	}
	return scaling
}

// namedAsParameter reports whether a tensor's name is of the kind that PyTorch and Keras give to parameters.
func namedAsParameter(name string) bool {
	return slices.ContainsFunc([]string{"weight", "bias", "kernel", "gamma", "beta"}, func(word string) bool {
		return strings.Contains(strings.ToLower(name), word)
	})
}

// foreign reports whether a tensor's name was made up by the exporter, rather than taken from the user's module.
func (o origin) foreign(name string) bool {
	if len(o.roles) > 0 {
		return o.roles[name] == "" || o.roles[name] == "neither"
	}
	return o.pytorch && exporterName.MatchString(name)
}

// trains reports whether an initializer is a trainable parameter, given the places where it is used.
func (o origin) trains(t *onnxpb.Tensor, uses []use) bool {
	// An exponent or a bound that belongs to the module may be trained, except in a job of revision 1.
	own := o.revision > 1 && o.pytorch && !o.foreign(t.GetName())
	fixed := func(u use) bool { return u.setting() && (!own || !u.learnable()) }
	switch name, size := t.GetName(), dimsOf(t).Size(); {
	case !kindOf(t.GetDataType()).floating() || size == 0 || len(uses) == 0 || slices.ContainsFunc(uses, fixed):
		return false
	case o.roles[name] != "":
		return o.roles[name] == "PARAMETER"
	case slices.ContainsFunc(uses, use.weight):
		return true
	case o.scaling[name] && !namedAsParameter(name):
		return false
	case slices.ContainsFunc(numbers(t), func(x float64) bool { return !(math.Abs(x) < 1e9) }):
		return false // a tensor with huge or infinite values is a mask
	case o.foreign(name): // for example, a position embedding that the exporter has already looked up
		return o.optimized && size > 1 && uses[0].node.GetOpType() == "Add"
	default: // outside PyTorch, a single number is a constant of a formula unless it is a bias
		return o.pytorch || size > 1 || len(t.GetDims()) == 1 && uses[0].node.GetOpType() == "Add"
	}
}

// untie undoes an exporter's merging of tensors that only happened to be equal, such as the
// zeros that all biases start as. They would otherwise train as one.
func (m *Model) untie(o origin) error {
	g, uses, left := m.file.GetGraph(), m.uses(), MaxBytes
	duplicate := func(t *onnxpb.Tensor, name string) {
		left -= len(t.GetRawData())
		if left >= 0 {
			twin := proto.CloneOf(t)
			twin.Name = &name
			m.initializers[name] = twin
			g.Initializer = append(g.Initializer, twin)
		}
	}
	// The older exporter replaces a merged tensor by an Identity node whose output has the tensor's name.
	g.Node = slices.DeleteFunc(g.GetNode(), func(n *onnxpb.Node) bool {
		merged := o.pytorch && len(o.roles) == 0 &&
			n.GetOpType() == "Identity" && len(n.GetInput()) == 1 && len(n.GetOutput()) == 1 &&
			m.initializers[n.GetInput()[0]] != nil && m.initializers[n.GetOutput()[0]] == nil &&
			!strings.HasPrefix(n.GetOutput()[0], "/")
		if merged {
			duplicate(m.initializers[n.GetInput()[0]], n.GetOutput()[0])
		}
		return merged
	})
	nested := m.subgraphs.reads() // a subgraph stays as it is in the file
	for _, t := range g.GetInitializer() {
		all := uses[t.GetName()]
		if len(all) < 2 || nested[t.GetName()] || !o.merged(t, all) {
			continue
		}
		for i, u := range all[1:] {
			u.node.Input[u.input] = fmt.Sprintf("%s/copy_%d", t.GetName(), i+1)
			duplicate(t, u.node.GetInput()[u.input])
		}
	}
	if left < 0 {
		return fmt.Errorf("the model's shared tensors come to over %d MiB", MaxBytes>>20)
	}
	return nil
}

// merged reports whether a tensor with several uses stands for several tensors of the module. That is so if it serves
// both as a running statistic and as something else, or if it is a trainable vector of equal values in an optimized
// graph.
func (o origin) merged(t *onnxpb.Tensor, uses []use) bool {
	otherUse := func(u use) bool { return !u.statistic() }
	if slices.ContainsFunc(uses, use.statistic) && slices.ContainsFunc(uses, otherUse) {
		return true
	}
	return o.optimized && len(t.GetDims()) == 1 && len(slices.Compact(numbers(t))) == 1 && o.trains(t, uses)
}

// indexInitializers lists the file's initializers by their names, and finds the model's inputs.
func (m *Model) indexInitializers() error {
	g := m.file.GetGraph()
	m.initializers, m.constants = map[string]*onnxpb.Tensor{}, map[*onnxpb.Tensor][]float64{}
	for _, t := range g.GetInitializer() {
		if m.initializers[t.GetName()] != nil {
			return fmt.Errorf("the model has two tensors named %.100q", t.GetName())
		}
		m.initializers[t.GetName()] = t
	}
	return m.findInputs()
}

// classifyInitializers sorts the file's initializers into weights, buffers and constants.
func (m *Model) classifyInitializers() error {
	g, o := m.file.GetGraph(), m.origin()
	if err := m.untie(o); err != nil {
		return err
	}
	var (
		uses, changes = m.uses(), map[*onnxpb.Tensor]bool{}
		renamed       []string
	)
	for _, t := range g.GetInitializer() {
		name, statistic := t.GetName(), slices.ContainsFunc(uses[t.GetName()], use.statistic)
		changes[t] = statistic || o.trains(t, uses[name])
		if !changes[t] {
			if o.pytorch && !o.foreign(name) {
				m.Buffers = append(m.Buffers, bufferOf(t))
			}
			continue
		} else if t.GetDataType() != floatType {
			return fmt.Errorf("%.100q is %s, and Assay trains F32; export the model in float32",
				name, elements[t.GetDataType()])
		}
		unclear := len(o.roles) == 0 && !o.foreign(name) && !namedAsParameter(name) &&
			!slices.ContainsFunc(uses[name], use.weight)
		m.Tensors = append(m.Tensors, Tensor{Name: name, Shape: dimsOf(t), Statistic: statistic, Unclear: unclear})
		if o.foreign(name) {
			renamed = append(renamed, name)
		}
	}
	m.Folded = m.folded(o)
	m.warn(o, uses, renamed)
	return m.decodeConstants(changes)
}

// decodeConstants decodes the values of every tensor that training does not change.
func (m *Model) decodeConstants(changes map[*onnxpb.Tensor]bool) error {
	left := maxConstantValues
	maps.Copy(m.constants, m.subgraphs.constants)
	for _, t := range tensors(m.file) {
		if changes[t] {
			continue
		}
		left -= dimsOf(t).Size()
		if left < 0 {
			return fmt.Errorf("the model's constants have over %d values", maxConstantValues)
		}
		m.constants[t] = numbers(t)
	}
	return nil
}
