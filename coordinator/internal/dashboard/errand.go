package dashboard

import (
	"context"
	"encoding/json"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/assay/assay/coordinator/internal/inference"
	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/internal/engine/dataset"
)

// processBytes is the memory that a child process takes before it has done anything.
const processBytes = 12 << 20

// An errand is an order that needs no model, for which a child process is started and then ended.
type errand struct {
	order inference.Order
	// tempDir gets the child's temporary files.
	tempDir string
	meter   *memory.Meter
	fetch   dataset.Fetch
}

// run carries out the errand, and decodes its answer into answer. The child is killed once the order's time is over.
func (e errand) run(ctx context.Context, answer any) error {
	if err := e.meter.Keep(processBytes); err != nil {
		return err
	}
	child, err := inference.Start(e.tempDir)
	if err != nil {
		return err
	}
	defer child.Close()
	running, cancel := context.WithTimeout(ctx, e.order.Time)
	defer cancel()
	text, err := child.Do(running, e.order, inference.Host{Fetch: e.fetch, Meter: e.meter})
	if err != nil && ctx.Err() == nil && running.Err() != nil {
		return tookTooLong(e.order.Time)
	} else if err != nil {
		return err
	}
	return json.Unmarshal(text, answer)
}

func tookTooLong(limit time.Duration) error {
	return status.Errorf(codes.FailedPrecondition,
		"this takes over %v here; the command line does the same on your own machine", limit)
}
