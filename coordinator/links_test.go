package coordinator

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
)

var slowLinkSettings = []string{
	"encoding: {one_bit: {}}\nlocal: {steps: 2}", "bucket_size: 2",
	"local: {steps: 3, optimizer: {sgd: {lr: 0.1}}}", "encoding: {bfloat16: {}}", "encoding: {int8: {}}",
	"encoding: {one_bit: {}}",
}

func TestSlowLinkSettingsThroughAFailoverAndAConviction(t *testing.T) {
	notShort(t)
	for _, settings := range slowLinkSettings[:jobtest.Size(2, len(slowLinkSettings))] {
		t.Run(settings, func(t *testing.T) {
			c, g := newCluster(t, 3), newBarrier(110)
			behind := c.relay().option
			cheat := c.worker(g.before(flipFrom(110)), behind)
			c.worker(g.before(peer.Honest), behind)
			c.verifier()
			s := c.submit(small(t, "rounds: 130\nslots: 4\n"+settings))
			s.await("a seal", sealed(100))
			g.await(t)
			c.leader().stop()
			jobtest.Eventually(t, "the cheat to be back", func() bool { return c.record(cheat).GetConnected() })
			g.open()
			s.succeed(cheat)
		})
	}
}

// flipFrom returns a Compute that flips the lowest bit of its updates from the given round on, whatever their encoding.
func flipFrom(round int) peer.Compute {
	return func(ctx context.Context, w *peer.Work) (training.Update, error) {
		update, err := peer.Honest(ctx, w)
		if err == nil && w.Task.Round >= round {
			codec.Integers(update)[0] ^= 1
		}
		return update, err
	}
}

func TestOnlyALateJoinerGetsTheWholeModel(t *testing.T) {
	notShort(t)
	const rounds = 60
	c, g := newCluster(t, 1), newBarrier(50)
	first := c.worker(g.before(peer.Honest))
	s := c.submit(jobtest.Load(t,
		fmt.Sprintf("{%s, rounds: %d, slots: 1, encoding: {one_bit: {}}, audit_rate: 0, aggregation: {mean: {}}}",
			digits, rounds)))
	g.await(t)
	first.stop()
	c.worker(peer.Honest)
	if got, want := s.succeed().GetBytesDown(), uint64(4*(rounds*s.ChangeSize()+s.Model.Size())); got != want {
		t.Errorf("%d bytes went down, want %d", got, want)
	}
}

func TestAWorkerWhoseModelWentWrongGetsItWhole(t *testing.T) {
	var rotted atomic.Bool
	c := newCluster(t, 1)
	c.worker(func(ctx context.Context, w *peer.Work) (training.Update, error) {
		update, err := peer.Honest(ctx, w)
		if w.Task.Round == 5 && !rotted.Swap(true) {
			w.Weights[0]++
		}
		return update, err
	})
	s := c.submit(jobtest.Load(t, "{"+digits+", rounds: 10, slots: 1, encoding: {int8: {}}}"))
	if got, want := s.succeed().GetBytesDown(), uint64(4*(10*s.ChangeSize()+s.Model.Size())); got != want {
		t.Errorf("%d bytes went down, want %d", got, want)
	}
}
