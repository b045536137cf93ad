package onnx

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// A captured module is an ONNX file that the Python package wrote, with what a plain export forgets. Its metadata says
// what each of the module's tensors is. Its main graph predicts, and its training_info holds the phases: further graphs
// over the same initializers, which compute what the module does in training, and what its loss does in evaluation.

const (
	captureKey    = "assay.capture"
	captureFormat = 1
	// trainingPhase and evaluationPhase are the names of the phases' graphs. There is an evaluation for each size that
	// a batch can have, unless the job's loss is a named one.
	trainingPhase, evaluationPhase = "training", "evaluation"
	maxPhases                      = 8
	// stopGradient, in ownDomain, is the one operator that ONNX lacks. It is the identity, with no gradient.
	stopGradient, ownDomain = "StopGradient", "assay"
)

// A role says what a tensor of a captured module is. An initializer with no role is a constant of the graph.
type role string

const (
	parameterRole role = "parameter"
	statisticRole role = "statistic" // a running mean or variance that training moves
	frozenRole    role = "frozen"    // a float32 tensor that never changes, and so belongs to the base
	baseRole      role = "base"      // a frozen tensor whose values may be left out of the file; see UseBase
	bufferRole    role = "buffer"    // any other tensor of the module's state
)

func isCaptured(file *onnxpb.Model) bool { return lookup(file.GetMetadataProps(), captureKey) != "" }

// Captured reports whether the Python package wrote the model's file.
func (m *Model) Captured() bool { return isCaptured(m.file) }

func isOwnOperator(n *onnxpb.Node) bool {
	return n.GetDomain() == ownDomain && n.GetOpType() == stopGradient
}

func detach(n *node) graph.Value { return n.Detach(n.x) }

// outerNodes returns the nodes of a file's graph, and those of a captured module's phases.
func outerNodes(file *onnxpb.Model) []*onnxpb.Node {
	nodes := slices.Clone(file.GetGraph().GetNode())
	if isCaptured(file) {
		for _, info := range file.GetTrainingInfo() {
			nodes = append(nodes, info.GetAlgorithm().GetNode()...)
		}
	}
	return nodes
}

// rolesOf returns the roles of a captured module's tensors, by their names.
func rolesOf(file *onnxpb.Model) (map[string]role, error) {
	var capture struct {
		Format int             `json:"format"`
		Roles  map[string]role `json:"roles"`
	}
	if err := json.Unmarshal([]byte(lookup(file.GetMetadataProps(), captureKey)), &capture); err != nil {
		return nil, fmt.Errorf("the metadata %s is damaged: %w", captureKey, err)
	} else if capture.Format != captureFormat {
		return nil, fmt.Errorf("the module was captured in format %d, and this version of Assay reads format %d",
			capture.Format, captureFormat)
	}
	return capture.Roles, nil
}

// readCapture sorts the initializers of a captured module by their roles, and prepares its phases. inBase holds the
// initializers that the file only declares.
func (m *Model) readCapture(inBase map[*onnxpb.Tensor]bool) error {
	roles, err := rolesOf(m.file)
	if err != nil {
		return err
	}
	notConstant := map[*onnxpb.Tensor]bool{}
	m.baseIndex = map[*onnxpb.Tensor]int{}
	for _, t := range m.file.GetGraph().GetInitializer() {
		r := roles[t.GetName()]
		notConstant[t] = r != "" && r != bufferRole
		if notConstant[t] && (t.GetDataType() != floatType || dimsOf(t).Size() == 0) {
			return fmt.Errorf("the tensor %.100q must be float32, and not empty", t.GetName())
		}
		switch r {
		case "":
		case parameterRole, statisticRole:
			m.Tensors = append(m.Tensors, Tensor{Name: t.GetName(), Shape: dimsOf(t), Statistic: r == statisticRole})
		case frozenRole, baseRole:
			m.baseIndex[t] = len(m.frozen)
			m.frozen = append(m.frozen, t)
			if !inBase[t] {
				m.Buffers = append(m.Buffers, bufferOf(t))
			}
		case bufferRole:
			m.Buffers = append(m.Buffers, bufferOf(t))
		default:
			return fmt.Errorf("the tensor %.100q has the unknown role %.40q", t.GetName(), r)
		}
	}
	if len(inBase) == 0 {
		m.Base = baseOf(m.frozen)
	} else if len(inBase) < len(m.frozen) {
		return errors.New("the file holds some of its frozen tensors, and only declares the others")
	}
	if err := m.decodeConstants(notConstant); err != nil {
		return err
	}
	return m.readPhases()
}

func bufferOf(t *onnxpb.Tensor) Buffer {
	return Buffer{Name: t.GetName(), Shape: dimsOf(t), Element: elements[t.GetDataType()], Data: t.GetRawData()}
}

// baseOf returns the base that holds these tensors, or nil if there are none.
func baseOf(frozen []*onnxpb.Tensor) *graph.Base {
	if frozen == nil {
		return nil
	}
	base, hashes := new(graph.Base), []byte(captureKey)
	for _, t := range frozen {
		base.Tensors = append(base.Tensors, t.GetRawData())
		hashes = append(hashes, blob.Sum(t.GetRawData()).Bytes()...)
	}
	base.ID = blob.Sum(hashes)
	return base
}

// readPhases makes a Model of each phase, which shares this model's tensors.
func (m *Model) readPhases() error {
	if n := len(m.file.GetTrainingInfo()); n > maxPhases {
		return fmt.Errorf("the module has %d graphs for training, and the limit is %d", n, maxPhases)
	}
	var phases []*Model
	for _, info := range m.file.GetTrainingInfo() {
		own, phase := info.GetAlgorithm(), *m
		if len(own.GetOutput()) == 0 {
			return errors.New("one of the module's graphs for training has no output")
		}
		phase.file = &onnxpb.Model{MetadataProps: m.file.GetMetadataProps(), Graph: &onnxpb.Graph{
			Name: own.Name, Node: own.GetNode(), Input: own.GetInput(), Output: own.GetOutput(),
			Initializer: m.file.GetGraph().GetInitializer(),
		}}
		if err := phase.findInputs(); err != nil {
			return err
		}
		phases = append(phases, &phase)
	}
	m.phases = phases
	return nil
}

// phase returns the graph that serves a call with a batch of so many rows. That is m itself unless m is a captured
// module. If no phase has that batch size, phase returns one that has another, which Apply will refuse.
func (m *Model) phase(c Call, rows int) *Model {
	name, found := evaluationPhase, m
	if c.Training {
		name = trainingPhase
	} else if c.Loss == "" {
		return m
	}
	for _, p := range m.phases {
		if p.file.GetGraph().GetName() == name && (found == m || p.FixedBatch() == rows) {
			found = p
		}
	}
	return found
}

// dropPhases removes a captured module's phases from a copy of its file, with the initializers that only they read.
func (m *Model) dropPhases(file *onnxpb.Model) {
	file.TrainingInfo = nil
	isOwn := func(set *onnxpb.OperatorSet) bool { return set.GetDomain() == ownDomain }
	file.OpsetImport = slices.DeleteFunc(file.GetOpsetImport(), isOwn)
	e := export{graph: file.GetGraph(), own: &lowering{model: m}}
	for _, t := range e.graph.GetInitializer() {
		e.replaced = append(e.replaced, t.GetName())
	}
	e.dropReplaced()
}
