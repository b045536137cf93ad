package sim

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay/assay/internal/job/auditdraw"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// playAll returns the mean score of a strategy over some matches.
func playAll(t *testing.T, m Match, s Strategy, matches int) (sum Score) {
	dir := scratch(t)
	for seed := range uint64(matches) {
		score, err := Play(m, s, seed, dir)
		if err != nil {
			t.Fatalf("%s, with the seed %d: %v", s.Name, seed, err)
		}
		sum = sum.Add(score)
	}
	return sum
}

func row(name string, s Score, matches int) string {
	return fmt.Sprintf("| %s | %.3f | %.2f | %.0f%% | %.1f |",
		name, s.Earned/s.Spent, s.Destroyed/s.Spent, 100*s.Kept/s.Results, s.Wrong/float64(matches))
}

const heading = "| %s | Earned | Destroyed | Results kept | Wrong updates |\n|---|---|---|---|---|\n"

// fullMatch has the defaults of an open network, and a job of ten heal windows.
var fullMatch = Match{Rounds: 5000, HealWindow: 500, NewKeyTasks: auditdraw.NewKeyTasks}

func TestTournament(t *testing.T) {
	m, matches := fullMatch, 12
	if !jobtest.Long() {
		m, matches = Match{Rounds: 1000, HealWindow: 300, NewKeyTasks: 150}, 1
	}
	fmt.Printf(heading, "Strategy")
	var honest float64
	for i, s := range Strategies() {
		if !jobtest.Long() && strings.Contains(s.Name, "1,000") { // one short match would be left to luck
			continue
		}
		score := playAll(t, m, s, matches)
		fmt.Println(row(s.Name, score, matches))
		if earned := score.Earned / score.Spent; i == 0 {
			honest = earned
		} else if earned > honest {
			t.Errorf("%s earns %.4f for a unit of computing, and honest work %.4f", s.Name, earned, honest)
		}
		if jobtest.Long() && strings.HasPrefix(s.Name, "New keys") && score.Kept < 0.8*score.Results {
			t.Errorf("%s leaves under 80%% of the results in the model", s.Name)
		}
	}
	if honest < 0.98 {
		t.Errorf("honest work earns only %.3f of its price", honest)
	}
}

// This test shows what the length of probation buys.
func TestTournamentOfProbations(t *testing.T) {
	jobtest.OnlyLong(t)
	const matches = 4
	fmt.Printf(heading, "Confirmed tasks of a new key, and strategy")
	for _, s := range Strategies() {
		if !strings.HasPrefix(s.Name, "New keys") {
			continue
		}
		var destroyed []float64
		for _, tasks := range []int{0, 50, auditdraw.NewKeyTasks, 2000} {
			m := fullMatch
			m.NewKeyTasks = tasks
			score := playAll(t, m, s, matches)
			fmt.Println(row(fmt.Sprint(tasks, ": ", s.Name), score, matches))
			destroyed = append(destroyed, score.Destroyed/score.Spent)
		}
		if strings.Contains(s.Name, "flipping") && destroyed[2] >= destroyed[0] {
			t.Errorf("probation does not lessen the harm of %s", s.Name)
		}
	}
}
