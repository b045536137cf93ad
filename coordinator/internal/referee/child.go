package referee

import (
	"fmt"
	"io"
	"runtime/debug"
	"sync"

	"github.com/assay/assay/coordinator/internal/audit"
	"github.com/assay/assay/coordinator/internal/process"
	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/node/gpu"
)

// Flag is the one argument with which the program is started as a child. The program must then call Serve.
const Flag = "--referee-child"

// The parent sends a setup and then orders. The child answers each order with reports, of which all but the last ask
// for a supply.
type (
	setup struct {
		Threads      int
		CUDA         gpu.Config
		OtherKernels bool
	}
	// An order has a job and weights only if they differ from the last order's. The weights' bytes follow the order.
	order struct {
		JobID         string
		Spec          []byte
		Weights       blob.Hash
		WeightsLength int
		Task          training.Task
		Challenge     *codec.Challenge
	}
	// A report with no field set asks for the job's base.
	report struct {
		NeedsBlob      *blob.Hash
		Result         *Result
		Failure, Panic string
	}
	supply struct {
		Blob     []byte
		BasePath string
	}
)

// A server is the state of a child process.
type server struct {
	process.Parent
	asking sync.Mutex

	machine     training.Machine
	job         *jobspec.Brief
	executor    *training.Executor
	onCPU       bool // whether the executor is on the CPU
	weights     []float32
	weightsHash blob.Hash
	update      training.Update
	// gpuFailure is why the child is not on its GPU, until the parent has been told.
	gpuFailure string
}

// Serve is the main function of a child. It never returns.
func Serve() {
	debug.SetGCPercent(25) // the heap is mostly tensors, so collecting often costs little
	process.Serve(func(parent process.Parent) error { return (&server{Parent: parent}).serve() })
}

func (s *server) serve() error {
	var set setup
	if err := s.Orders.Decode(&set); err != nil {
		return err
	}
	engine, err := kernel.Detect(set.Threads)
	if err != nil {
		return err
	}
	s.machine = training.CPU(engine)
	if set.OtherKernels {
		s.machine = s.machine.Fallback()
	}
	if devices, err := gpu.Open(set.CUDA, 1); err != nil {
		s.gpuFailure = err.Error()
	} else {
		s.machine = devices.Machines(s.machine)[0]
	}
	for {
		var o order
		if err := s.Orders.Decode(&o); err != nil {
			return err
		}
		if len(s.weights) != o.WeightsLength && o.WeightsLength > 0 {
			s.weights = kernel.NewValues(o.WeightsLength)
		}
		if _, err := io.ReadFull(s.Input, codec.Bytes(s.weights[:o.WeightsLength])); err != nil {
			return err
		} else if err := s.Reports.Encode(s.answer(o)); err != nil {
			return err
		}
	}
}

// answer carries out an order, and returns its last report.
func (s *server) answer(o order) (r report) {
	defer func() {
		if p := recover(); p != nil {
			r = report{Panic: fmt.Sprint(p)}
		}
	}()
	if err := s.compute(o); err != nil {
		return report{Failure: err.Error()}
	}
	result := &Result{Digest: audit.Digest{Hash: training.Hash(s.update)}, OnCPU: s.onCPU}
	result.GPUFailure, s.gpuFailure = s.gpuFailure, ""
	if o.Challenge != nil {
		result.Tag = s.job.Tag(s.update, *o.Challenge)
	}
	return report{Result: result}
}

// compute computes an order's task into s.update, and falls back on the CPU if the GPU fails.
func (s *server) compute(o order) (err error) {
	if o.WeightsLength > 0 {
		s.weightsHash = training.Hash(s.weights)
		if s.weightsHash != o.Weights {
			return fmt.Errorf("the weights %s arrived damaged", o.Weights)
		}
	}
	if o.JobID != "" {
		s.job, err = jobspec.Open(o.JobID, o.Spec, s.fetch)
		if err != nil {
			return err
		}
		s.use(s.machine)
	}
	s.update, err = s.executor.RunNamed(s.weightsHash, s.weights, o.Task, s.update)
	if err != nil && !s.onCPU {
		s.gpuFailure = err.Error()
		s.use(s.machine.Fallback())
		s.update, err = s.executor.Run(s.weights, o.Task, nil)
	}
	return err
}

// use has the job's tasks computed on a machine from now on.
func (s *server) use(m training.Machine) {
	if s.executor != nil {
		s.executor.Close()
	}
	s.executor, s.onCPU, s.update = s.job.NewExecutor(m, s.fetch), m.Device == nil, nil
	s.executor.Base = func() (*graph.Base, error) {
		answer, err := s.ask(report{})
		if err != nil {
			return nil, err
		}
		return basecache.Map(answer.BasePath, s.job.Model.BaseManifest())
	}
}

func (s *server) fetch(hash blob.Hash) ([]byte, error) {
	answer, err := s.ask(report{NeedsBlob: &hash})
	return answer.Blob, err
}

func (s *server) ask(r report) (answer supply, err error) {
	s.asking.Lock()
	defer s.asking.Unlock()
	if err := s.Reports.Encode(r); err != nil {
		return answer, err
	}
	err = s.Orders.Decode(&answer)
	return answer, err
}
