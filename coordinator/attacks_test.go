package coordinator

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/node/peer"
)

func TestEveryAttackIsUndone(t *testing.T) {
	attacks := strings.Fields(`sign_flip@%d noise@%d zero@%d stale@%d copy@%d label_flip@%d alie@%d ipm@%d nan@%d
		bit_flip@%d sign_flip@%d,strength=1e60`)
	for i, attack := range attacks {
		for _, hostile := range []int{2, 5} {
			for _, from := range []int{0, 100} {
				if testing.Short() && (i%4 != 2 || from == 0 || hostile == 2) {
					continue
				}
				t.Run(fmt.Sprintf("%d of "+attack, hostile, from), func(t *testing.T) {
					t.Parallel()
					c := newCluster(t, 1)
					cheats := c.attackers(hostile, fmt.Sprintf(attack, from))
					c.workers(7-hostile, peer.Honest)
					c.verifier()
					// Under SGD, an update that gets past the rule can overflow the model.
					c.submit(small(t, "rounds: 120\noptimizer: {sgd: {lr: 0.1}}")).succeed(cheats...)
				})
			}
		}
	}
}

func TestACheatNowAndThenIsUndone(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1)
	cheats := c.attackers(2, "bit_flip@10,probability=0.2")
	c.workers(2, peer.Honest)
	c.verifier()
	c.submit(small(t, "rounds: 150\naudit_rate: 1")).succeed(cheats...)
}

func TestBeingSlowOrSilentProvesNothing(t *testing.T) {
	notShort(t)
	c := newCluster(t, 1)
	peers := slices.Concat(c.attackers(2, "slow,strength=0.4"), c.attackers(1, "silent@3"), c.workers(5, peer.Honest))
	c.submit(small(t, "rounds: 120\naudit_rate: 1")).succeed()
	for _, p := range peers {
		if c.record(p).GetBanned() {
			t.Errorf("%s is banned", p.id)
		}
	}
}

func TestAFalseAccuserIsConvictedAndTheAccusedLoseNothing(t *testing.T) {
	notShort(t)
	for _, attack := range []string{"lie", "lie@110", "guess@110"} {
		t.Run(attack, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1)
			honest, liar := c.workers(3, peer.Honest), c.attackers(1, attack)
			s := c.submit(small(t, "rounds: 130\naudit_rate: 1"))
			job := s.succeed(liar...)
			var earned uint64
			for _, w := range honest {
				earned += c.record(w).GetEarned()
			}
			if job.GetRewinds() != 0 || earned != s.Cost() || c.record(liar[0]).GetEarned() != 0 {
				t.Errorf("%d rewinds; the workers earned %d of %d, and the liar %d",
					job.GetRewinds(), earned, s.Cost(), c.record(liar[0]).GetEarned())
			}
		})
	}
}

func TestAccomplicesAreCaught(t *testing.T) {
	notShort(t)
	// From round 120 on, only the evaluation is left to cheat in.
	for attack, rate := range map[string]string{
		"bit_flip@100": noDraws, "bit_flip@90": "\naudit_rate: 1", "bit_flip@120": noDraws,
	} {
		c, ring := newCluster(t, 1, free), ",ring="+t.TempDir()
		cheats := slices.Concat(c.attackers(1, attack+ring), c.attackers(1, "collude"+ring))
		c.workers(6, peer.Honest)
		c.submit(small(t, "rounds: 120"+rate)).succeed(cheats...)
	}
}

func TestWithoutAuditsNobodyIsConvicted(t *testing.T) {
	c := newCluster(t, 1)
	c.attackers(1, "sign_flip")
	c.attackers(1, "nan")
	c.workers(5, peer.Honest)
	s := c.submit(small(t, "rounds: 20\naudit_rate: 0\naggregation: {mean: {}}"))
	if job := s.end(); job.GetAudits() != 0 || job.GetRound() != 20 || job.GetModelHash() == s.Train(t).Hash {
		t.Errorf("%v", job)
	}
}
