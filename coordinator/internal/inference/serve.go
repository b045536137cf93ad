package inference

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/process"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
)

// A server is the state of a child process.
type server struct {
	parent  process.Parent
	asking  sync.Mutex
	machine training.Machine
	// granted is the memory that the parent has counted for the model and for the present order.
	granted atomic.Int64
	*loaded
}

// Serve is the main function of a child. It never returns.
func Serve() {
	debug.SetGCPercent(25) // the heap is mostly tensors, so collecting often costs little
	process.Serve(func(parent process.Parent) error {
		engine, err := kernel.Detect(1) // One thread leaves the other cores to the rounds and to Raft.
		if err != nil {
			return err
		}
		s := &server{parent: parent, machine: training.CPU(engine)}
		go s.watchMemory()
		for err == nil {
			var o Order
			if err = parent.Orders.Decode(&o); err == nil {
				err = parent.Reports.Encode(s.answer(o))
			}
		}
		return err
	})
}

// watchMemory ends the process if its heap grows far beyond what it has been granted, as a hostile chat template or
// file could make it do.
func (s *server) watchMemory() {
	const slackBytes = 1 << 30
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for range time.Tick(50 * time.Millisecond) {
		metrics.Read(heap)
		if most := 2*s.granted.Load() + slackBytes; int64(heap[0].Value.Uint64()) > most {
			fmt.Fprintf(os.Stderr, "it took over %d MiB of memory\n", most>>20)
			os.Exit(1)
		}
	}
}

// answer carries out an order, and returns its last report.
func (s *server) answer(o Order) report {
	ctx, cancel := context.WithTimeout(context.Background(), o.Time)
	defer cancel()
	var (
		answer any
		err    error
	)
	before := s.granted.Load()
	switch {
	case o.Read != nil:
		answer, err = s.read(ctx, o.Read)
	case o.Preview != nil:
		answer, err = s.firstExamples(o.Preview)
	case o.SaveAdapter != nil:
		err = s.saveAdapter(o.SaveAdapter)
	case o.Load != nil:
		s.loaded, err = s.load(o.Load)
	case o.Export != nil:
		err = s.export(o.Export.Path)
	case o.Score != nil:
		answer, err = s.score(ctx, o.Score, o.Time)
	case o.Predict != nil:
		answer, err = s.predict(ctx, o.Predict)
	case o.Chat != nil:
		answer, err = s.chat(ctx, o.Chat)
	}
	if o.Load == nil || err != nil {
		s.granted.Store(before)
	}
	r := report{Done: true}
	if err == nil {
		r.Answer, err = json.Marshal(answer)
	}
	if err != nil {
		failure := status.Convert(err).Proto()
		failure.Message = strings.ToValidUTF8(failure.GetMessage(), "?")
		r.Failure, _ = proto.Marshal(failure) // Only a message that is not UTF-8 fails.
	}
	return r
}

// ask sends a report that is not the order's last, and returns the parent's reply.
func (s *server) ask(r report) (answer supply, err error) {
	s.asking.Lock()
	defer s.asking.Unlock()
	if err := s.parent.Reports.Encode(r); err != nil {
		return answer, err
	} else if err := s.parent.Orders.Decode(&answer); err != nil || !answer.Refused {
		return answer, err
	}
	return answer, errors.New("the coordinator has given the order up")
}

// fetch gets a blob from the parent, which counts the memory that the blob takes once it is decoded.
func (s *server) fetch(hash blob.Hash) ([]byte, error) {
	const copies = 3
	answer, err := s.ask(report{NeedsBlob: &hash})
	s.granted.Add(copies * int64(len(answer.Blob)))
	return answer.Blob, err
}

// reserve has the coordinator count bytes of memory, which the child is about to take, against its budget.
func (s *server) reserve(bytes int64) error {
	_, err := s.ask(report{NeedsBytes: bytes})
	s.granted.Add(bytes)
	return err
}
