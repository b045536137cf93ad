package ledger

import (
	"errors"
	"maps"
	"math"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
)

func newBook(t *testing.T) *Book {
	db, err := bolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, nil)
	if err != nil {
		t.Fatal(err)
	}
	tx, err := db.Begin(true)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = tx.Rollback(), db.Close() })
	book, err := Open(tx)
	if err != nil {
		t.Fatal(err)
	}
	return book
}

func TestPostings(t *testing.T) {
	book := newBook(t)
	for _, c := range []struct {
		key      string
		from, to Account
		amount   uint64
		refused  bool
		// These are the balances after the posting.
		outside, ann, bob uint64
	}{
		{"a", Outside, "ann", 100, false, 100, 100, 0},
		{"b", "ann", "bob", 30, false, 100, 70, 30},
		{"b", "ann", "bob", 30, false, 100, 70, 30}, // a retry
		{"b", "ann", "bob", 31, true, 100, 70, 30},  // another posting under its key
		{"c", "ann", "bob", 71, true, 100, 70, 30},  // an overdraft
		{"c", "ann", "bob", 70, false, 100, 0, 100}, // a refusal left the key free
		{"d", "bob", "bob", 1, true, 100, 0, 100},
		{"e", "bob", Outside, 40, false, 60, 0, 60},
		{"f", Outside, "ann", math.MaxUint64 - 59, true, 60, 0, 60},
	} {
		err := book.Post(Posting{Key: c.key, From: c.from, To: c.to, Amount: c.amount})
		if c.refused && !errors.Is(err, ErrRefused) || !c.refused && err != nil {
			t.Fatalf("%+v: %v", c, err)
		}
		got := maps.Collect(book.Balances())
		if got[Outside] != c.outside || got["ann"] != c.ann || got["bob"] != c.bob {
			t.Fatalf("%+v: balances %v", c, got)
		}
	}
	if postings, problems := book.Check(); postings != 4 || problems != nil {
		t.Errorf("%d postings, problems %v", postings, problems)
	}
}

func TestCheckFindsTampering(t *testing.T) {
	second := []byte{0, 0, 0, 0, 0, 0, 0, 2}
	for want, tamper := range map[string]func(b *Book) error{
		"bob holds 31":         func(b *Book) error { return b.setBalance("bob", 31) },
		"eve holds 1":          func(b *Book) error { return b.setBalance("eve", 1) },
		"2 postings were made": func(b *Book) error { return b.postings.Delete(second) },
		"cannot be read":       func(b *Book) error { return b.postings.Put(second, []byte("?")) },
		"does not own its key": func(b *Book) error { return b.keys.Delete([]byte("b")) },
	} {
		book := newBook(t)
		if err := errors.Join(
			book.Post(Posting{Key: "a", From: Outside, To: "ann", Amount: 100}),
			book.Post(Posting{Key: "b", From: "ann", To: "bob", Amount: 30}),
			tamper(book),
		); err != nil {
			t.Fatal(err)
		}
		if _, problems := book.Check(); !strings.Contains(strings.Join(problems, "\n"), want) {
			t.Errorf("problems %q, want %q", problems, want)
		}
	}
}
