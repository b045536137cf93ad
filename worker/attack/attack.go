// Package attack runs a worker or a verifier that misbehaves on purpose, as a fire drill for one's own cluster. A key
// that signs a wrong hash will be convicted and banned. An honest worker or verifier never runs any of this package's
// code.
package attack

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/worker/attack/internal/forge"
)

// An Attack says how and when a peer misbehaves in a fire drill. docs/audits.md describes the kinds of attack.
type Attack struct {
	// Kind is the name of the attack. It also decides whether a worker or a verifier runs the attack.
	Kind string
	// From is the first round in which the peer misbehaves. The peer is honest in earlier rounds.
	From int
	// Strength scales the attack, for the kinds that have a strength. The default is 1.
	Strength float64
	// Probability is the chance that the peer misbehaves in each task. The default is 1.
	Probability float64
	// Ring is a directory in which workers leave their wrong updates for a verifier
	// that colludes with them.
	Ring string
}

// maxStaleness bounds the age, in tasks, of a stale update. The cheat keeps one gradient in memory for each task of
// age.
const maxStaleness = 1000

// ByVerifier reports whether a verifier runs the attack. If not, a worker runs it.
func (a Attack) ByVerifier() bool { return slices.Contains(verifierKinds, a.Kind) }

// Parse reads an attack of the form KIND[@ROUND][,strength=X][,probability=P][,ring=DIR].
func Parse(text string) (a Attack, err error) {
	text, a.Ring, _ = strings.Cut(text, ",ring=") // The ring comes last, since its path may have commas.
	parts := strings.Split(text, ",")
	kind, round, timed := strings.Cut(parts[0], "@")
	a.Kind = kind
	if timed {
		from, err := strconv.ParseUint(round, 10, 31)
		if err != nil {
			return Attack{}, fmt.Errorf("in %q, a round must follow the @", text)
		}
		a.From = int(from)
	}
	for _, option := range parts[1:] {
		name, value, _ := strings.Cut(option, "=")
		field := map[string]*float64{"strength": &a.Strength, "probability": &a.Probability}[name]
		if field == nil {
			return Attack{}, fmt.Errorf("%q is no option; they are strength=X, probability=P and ring=DIR", option)
		}
		*field, err = strconv.ParseFloat(value, 64)
		if err != nil || !(*field > 0) {
			return Attack{}, fmt.Errorf("%s is %q, and must be a number above 0", name, value)
		}
	}
	return a, a.check()
}

// String returns the attack in the form that Parse reads.
func (a Attack) String() string {
	text := a.Kind
	if a.From > 0 {
		text += fmt.Sprint("@", a.From)
	}
	if a.Strength != 0 {
		text += fmt.Sprint(",strength=", a.Strength)
	}
	if a.Probability != 0 {
		text += fmt.Sprint(",probability=", a.Probability)
	}
	if a.Ring != "" {
		text += ",ring=" + a.Ring
	}
	return text
}

func (a Attack) strength() float64 { return cmp.Or(a.Strength, 1) }

// check returns an error if the attack's kind is unknown, or one of its numbers is out of range.
func (a Attack) check() error {
	workerKinds := append(forge.Kinds(), slow)
	switch {
	case !a.ByVerifier() && !slices.Contains(workerKinds, a.Kind):
		return fmt.Errorf("there is no attack %q; the kinds are %s, and for a verifier %s",
			a.Kind, strings.Join(workerKinds, ", "), strings.Join(verifierKinds, ", "))
	case !(a.Probability >= 0 && a.Probability <= 1):
		return errors.New("probability must be above 0, and at most 1")
	case !(a.Strength >= 0 && a.Strength <= 1e100):
		return errors.New("strength must be above 0, and at most 1e100")
	case a.Kind == "stale" && a.Strength > maxStaleness:
		return fmt.Errorf("a stale update can be at most %d tasks old", maxStaleness)
	}
	return nil
}
