package schedule

import (
	"fmt"
	"testing"
	"time"
)

func TestAPartyHoldsNoMoreSlotsThanTheRuleWithstandsWhileOthersAreFree(t *testing.T) {
	for name, parties := range map[string]func(i int) []string{
		"one subnet":  func(i int) []string { return []string{"subnet", fmt.Sprint("payout", i)} },
		"one address": func(i int) []string { return []string{fmt.Sprint("subnet", i), "payout"} },
	} {
		b := new(Board[string])
		b.Open(Job{ID: "job", Slots: 7, Tolerates: 2})
		for i := range 20 {
			b.Join(willing(fmt.Sprint("sybil", i), parties(i)...), epoch)
		}
		// Each other worker takes the 2 that the rule allows it, until the party is down to 2.
		for others, want := range []int{7, 5, 3, 2, 2} {
			held := 0
			for i := range 20 {
				held += b.Homes(fmt.Sprint("sybil", i))
			}
			if held != want {
				t.Errorf("%s, with %d others: it holds %d slots, want %d", name, others, held, want)
			}
			b.Join(willing(fmt.Sprint("other", others)), epoch)
		}
	}
}

func TestSlotsGoToTheBetterReputation(t *testing.T) {
	b, newcomer := newBoard(1), willing("newcomer")
	newcomer.Honesty = func() float64 { return 0.5 }
	b.Join(newcomer, epoch)
	b.Join(willing("proven"), epoch)
	wantSent(t, b, 0, "proven:0")

	// Dropping tasks costs the proven worker its slot, even if it comes straight back.
	for i := 0; b.Homes("proven") > 0; i++ {
		if i == mostLapses {
			t.Fatal("no number of lapses counts")
		}
		b.Leave("proven", false, epoch)
		b.Withdraw(fmt.Sprint(i))
		b.Join(willing("proven"), epoch)
		b.Post("job", 0, 1, fmt.Sprint(i+1))
		b.Assign(epoch)
	}
	b.Rerank(epoch.Add(time.Hour))
	if b.Homes("proven") != 1 {
		t.Error("the worker has not got its slot back after an hour")
	}
}

func TestDecliningAndSayingGoodbyeAreNoLapses(t *testing.T) {
	b := newBoard(3, "declines", "leaves", "fails")
	b.Assign(epoch)
	b.Answered("declines", Declined, epoch)
	b.Answered("fails", Failed, epoch)
	b.Leave("leaves", true, epoch)
	for id, want := range map[string]float64{"declines": 1, "leaves": 1, "fails": 0.8} {
		if got := b.Reliability(id, epoch); got != want {
			t.Errorf("the worker that %s has the reliability %v, want %v", id, got, want)
		}
	}
}
