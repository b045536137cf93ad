// Package attack runs a worker that cheats on purpose, as a fire drill for a cluster
// of one's own. Its key will be convicted and banned. The honest worker shares no
// code path with it.
package attack

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/peer"
	"github.com/assay/assay/internal/training"
	assayv1 "github.com/assay/assay/proto/assay/v1"
	"github.com/assay/assay/worker"
)

// kinds spoil an update in place. Its last value is not part of the gradient.
var kinds = map[string]func(u training.Update){
	"sign_flip": func(u training.Update) {
		for i := range u[:len(u)-1] {
			u[i] = -u[i]
		}
	},
	// The least that can be wrong: no aggregation rule could ever notice it.
	"bit_flip": func(u training.Update) {
		i := (len(u) - 1) / 2
		u[i] = math.Float32frombits(math.Float32bits(u[i]) ^ 1)
	},
}

// An Attack is a way to cheat.
type Attack struct {
	// Kind is sign_flip or bit_flip.
	Kind string
	// From is the first round in which it cheats. It is honest before that.
	From int
}

// Parse reads an attack of the form KIND or KIND@ROUND.
func Parse(text string) (Attack, error) {
	kind, round, timed := strings.Cut(text, "@")
	a := Attack{Kind: kind}
	if timed {
		from, err := strconv.ParseUint(round, 10, 31)
		if err != nil {
			return Attack{}, fmt.Errorf("in the attack %q, a round must follow the @", text)
		}
		a.From = int(from)
	}
	return a, a.check()
}

func (a Attack) check() error {
	if kinds[a.Kind] == nil {
		return fmt.Errorf("there is no attack %q; the kinds are %s", a.Kind, strings.Join(slices.Sorted(maps.Keys(kinds)), ", "))
	}
	return nil
}

// Run is worker.Run for a worker that cheats.
func Run(ctx context.Context, c worker.Config, a Attack) error {
	if err := a.check(); err != nil {
		return err
	}
	return peer.Run(ctx, peer.Config(c), assayv1.Role_ROLE_WORKER, func(ctx context.Context, w *peer.Work) (training.Update, error) {
		update, err := peer.Honest(ctx, w)
		if len(update) > 0 && w.Task.Round >= a.From {
			kinds[a.Kind](update)
		}
		return update, err
	})
}
