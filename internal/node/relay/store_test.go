package relay

import (
	"context"
	"errors"
	"testing"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func TestOnlyAPassOpensAnItem(t *testing.T) {
	var s store
	found := make(chan int)
	go func() { // This pass may arrive before its bucket does.
		_, slot, _ := s.find(t.Context(), &assayv1.Pass{Number: 5, Secret: []byte("second")})
		found <- slot
	}()
	s.add(5, newBucket([][]byte{[]byte("first"), []byte("second")}, 8))
	if slot := <-found; slot != 1 {
		t.Errorf("the pass is for slot %d", slot)
	}
	refused := func(ctx context.Context, number uint64, secret string) {
		t.Helper()
		pass := &assayv1.Pass{Number: number, Secret: []byte(secret)}
		if _, _, err := s.find(ctx, pass); !errors.Is(err, errNoSuchPass) {
			t.Errorf("%d with %q: %v", number, secret, err)
		}
	}
	over, cancel := context.WithCancel(t.Context())
	cancel()
	refused(t.Context(), 5, "")
	refused(t.Context(), 5, "third")
	refused(t.Context(), 4, "first")
	refused(over, 6, "first")
	s.drop(5)
	s.drop(5)
	refused(t.Context(), 5, "first")
	if due := s.takeReplies(); len(due) != 1 || due[0].number != 5 || due[0].sum != nil {
		t.Errorf("the leader is told %v", due)
	}
}
