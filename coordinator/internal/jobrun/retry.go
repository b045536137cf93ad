package jobrun

import (
	"errors"
	"slices"
	"time"

	"github.com/assay/assay/coordinator/internal/state"
)

// The pause after a failure starts at leastPause, and doubles with each further failure up to mostPause.
const leastPause, mostPause = time.Second, 16 * time.Second

// A backoff spaces out the attempts at something that keeps failing.
type backoff struct {
	err   error // the last failure, or nil
	pause time.Duration
	until time.Time
}

func (b *backoff) fail(now time.Time, err error) {
	b.err, b.pause = err, min(max(2*b.pause, leastPause), mostPause)
	b.until = now.Add(b.pause)
}

func (b *backoff) waits(now time.Time) bool { return now.Before(b.until) }

// A retry is the machine's own part of a Retried effect.
type retry struct {
	backoff
	// purpose completes the phrase "cannot ...".
	purpose string
	waiting bool // set between a failure and the next attempt
	// then is called when the effect has succeeded, or when the state has rejected its command as stale.
	then func()
}

func (r *retry) retries() *retry { return r }

// attempt issues an effect until it succeeds or is given up.
func (m *Machine) attempt(e Retried, purpose string, then func()) {
	*e.retries() = retry{purpose: purpose, then: then}
	m.retried = append(m.retried, e)
	m.emit(e)
}

// giveUp stops retrying an effect, and ignores its answer.
func (m *Machine) giveUp(e Retried) {
	m.retried = slices.DeleteFunc(m.retried, func(other Retried) bool { return other == e })
}

func (e Done) apply(m *Machine) {
	r := e.Of.retries()
	switch {
	case !slices.Contains(m.retried, e.Of):
	case e.Err == nil || errors.Is(e.Err, state.ErrStale):
		m.giveUp(e.Of)
		r.then()
	default:
		r.waiting = true
		r.fail(m.now, e.Err)
		m.emit(Warning{"cannot " + r.purpose, e.Err})
	}
}

func (m *Machine) retryWhatIsDue() {
	for _, e := range m.retried {
		if r := e.retries(); r.waiting && !r.waits(m.now) {
			r.waiting = false
			m.emit(e)
		}
	}
}

// failing returns an effect that has failed and has not succeeded since, or nil.
func (m *Machine) failing() *retry {
	for _, e := range m.retried {
		if e.retries().err != nil {
			return e.retries()
		}
	}
	return nil
}
