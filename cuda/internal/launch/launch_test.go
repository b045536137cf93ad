package launch

import (
	"slices"
	"testing"

	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/graph/conformance"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/ops/bench"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// A nullDevice compiles plans as a GPU does, computes nothing, and counts what a GPU would be asked to do.
type nullDevice struct {
	Device
	launches, innerCopies int
	// values counts the values that are copied between the host and the device.
	values int
}

type nullProgram struct {
	graph.Program // nil, so a call that a round on the device should not make fails the test
	device        *nullDevice
	launches      int
}

func (*nullDevice) String() string  { return "a null device" }
func (*nullDevice) SelfTest() error { return nil }

func (d *nullDevice) Load(plan *graph.Plan) (graph.Program, error) {
	compiled, err := Compile(plan, d.Device)
	if err != nil {
		return nil, err
	}
	launches, _ := compiled.Bind(nil)
	return nullProgram{device: d, launches: len(launches)}, nil
}

func (p nullProgram) Start() error {
	p.device.launches += p.launches
	return nil
}

func (p nullProgram) Set(_ graph.Port, data []float32) error {
	p.device.values += len(data)
	return nil
}

func (p nullProgram) Read(_ graph.Place, part []float32) error {
	p.device.values += len(part)
	return nil
}

func (p nullProgram) Take(graph.Port, graph.Program, graph.Place) error {
	p.device.innerCopies++
	return nil
}

func (nullProgram) Close() {}

// A step is a whole round of assay train: the forward and backward passes, and the optimizer. Every kernel counts,
// although they all go to the driver as two CUDA graphs, and so does every copy within the device.
func TestAStepOfResNet18MakesAtMost250Launches(t *testing.T) {
	work := bench.Works[slices.IndexFunc(bench.Works, func(w bench.Work) bool { return w.Name == "resnet18" })]
	var state *training.State
	for _, c := range []struct{ batch, multiprocessors int }{{1024, 132}, {256, 80}, {64, 40}} {
		job, fetch, err := work.Job(c.batch, c.batch)
		jobtest.Check(t, err)
		if state == nil {
			state = job.Initial()
		}
		d, own := &nullDevice{Device: Device{Multiprocessors: c.multiprocessors}}, *state
		solo := job.NewSolo(&own, training.Machine{Engine: jobtest.Engine(t), Device: d}, fetch)
		solo.StayOnDevice()
		jobtest.Check(t, solo.Round())
		d.launches, d.innerCopies, d.values = 0, 0, 0
		jobtest.Check(t, solo.Round())
		solo.Close()
		others := d.values - c.batch*(job.Data.Inputs()+1)
		t.Logf("%+v: %d launches, %d copies within the device, and %d values copied besides the batch",
			c, d.launches, d.innerCopies, others)
		const products = 62 // each of 21 layers has three, except that the images need no gradient
		if d.launches < products || d.launches+d.innerCopies > 250 || others < 0 || others > job.Model.Size()/400 {
			t.Errorf("%+v: a step launches or copies too much, or nothing", c)
		}
	}
}

// A surveyor is a CPU that notes which kinds of piece a GPU would have in bodies and in tails.
type surveyor struct {
	graph.Backend
	Device
	inBodies, inTails map[kind]bool
}

func (s surveyor) Load(plan *graph.Plan) (graph.Program, error) {
	compiled, err := Compile(plan, s.Device)
	if err != nil {
		return nil, err
	}
	for _, g := range slices.DeleteFunc(compiled.groups, func(g *group) bool { return g.works == 1 }) {
		for _, p := range g.parts {
			for _, i := range p.body {
				s.inBodies[compiled.compiler.works[i].light.kind] = true
			}
			for _, i := range p.tail {
				s.inTails[compiled.compiler.works[i].light.kind] = true
			}
		}
	}
	return s.Backend.Load(plan)
}

func TestTheSelfTestReachesEveryKindOfPiece(t *testing.T) {
	for _, multiprocessors := range []int{2, 20, 132} {
		s := surveyor{jobtest.CPU(t), Device{Multiprocessors: multiprocessors}, map[kind]bool{}, map[kind]bool{}}
		for _, c := range conformance.SmallCases {
			jobtest.Check(t, c.Check(s))
		}
		if len(s.inBodies) != len(kindNames) || !s.inTails[kindFused] || !s.inTails[kindCopy] ||
			!s.inTails[kindSumShort] {
			t.Errorf("with %d multiprocessors, the bodies have the kinds %v, and the tails %v",
				multiprocessors, s.inBodies, s.inTails)
		}
	}
}
