// Package ledger is a double-entry book of whole piconero, inside a bbolt database.
//
// Every posting takes an amount from one account and gives it to another. Postings
// are only ever appended, no balance goes below zero, and a posting's key makes it
// safe to repeat. A Book works within its caller's transaction, so that money moves
// together with whatever it pays for.
//
// The ledger knows nothing of training, and reads no clock.
package ledger

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	bolt "go.etcd.io/bbolt"
)

// An Account is a name under which money is held. It exists once it is used.
type Account string

// Outside is the other side of all that enters or leaves the book. Its balance is
// what has come in and not gone out, which equals all other balances together.
const Outside Account = "outside"

// ErrRefused is wrapped by the error of a posting that breaks a rule of the book.
// Such a posting has written nothing.
var ErrRefused = errors.New("posting refused")

// A Posting moves money.
type Posting struct {
	// Key names the reason for the posting. A key takes effect once.
	Key    string    `json:"key"`
	From   Account   `json:"from"`
	To     Account   `json:"to"`
	Amount uint64    `json:"amount,string"`
	Time   time.Time `json:"time"`
}

var (
	postingsBucket = []byte("ledger/postings") // by number
	keysBucket     = []byte("ledger/keys")     // the number of the posting with each key
	balancesBucket = []byte("ledger/balances") // by account; none is stored for zero
	entriesBucket  = []byte("ledger/entries")  // only keys: an account, a zero byte, the number of a posting of its
)

// A Book is the ledger as one transaction sees it.
type Book struct{ postings, keys, balances, entries *bolt.Bucket }

// Open returns the book in tx. The first Open of a database must be writable.
func Open(tx *bolt.Tx) (*Book, error) {
	var buckets [4]*bolt.Bucket
	indexed := tx.Bucket(entriesBucket) != nil
	for i, name := range [][]byte{postingsBucket, keysBucket, balancesBucket, entriesBucket} {
		if buckets[i] = tx.Bucket(name); buckets[i] == nil {
			var err error
			if buckets[i], err = tx.CreateBucket(name); err != nil {
				return nil, fmt.Errorf("create the ledger: %w", err)
			}
		}
	}
	b := &Book{buckets[0], buckets[1], buckets[2], buckets[3]}
	if !indexed {
		return b, b.indexAll()
	}
	return b, nil
}

// Balance returns what an account holds.
func (b *Book) Balance(a Account) uint64 { return decodeAmount(b.balances.Get([]byte(a))) }

// Balances yields the accounts that hold anything, in the order of their names.
func (b *Book) Balances() iter.Seq2[Account, uint64] { return b.BalancesUnder("") }

// BalancesUnder is Balances for the accounts whose names start with prefix.
func (b *Book) BalancesUnder(prefix Account) iter.Seq2[Account, uint64] {
	return func(yield func(Account, uint64) bool) {
		c := b.balances.Cursor()
		for k, v := c.Seek([]byte(prefix)); k != nil && bytes.HasPrefix(k, []byte(prefix)) && yield(Account(k), decodeAmount(v)); {
			k, v = c.Next()
		}
	}
}

// Posted reports whether a posting has this key.
func (b *Book) Posted(key string) bool { return b.keys.Get([]byte(key)) != nil }

// Post appends a posting. Repeating one does nothing, and neither does an amount of
// zero.
func (b *Book) Post(p Posting) error {
	if p.Key == "" || p.From == "" || p.To == "" || p.From == p.To {
		return fmt.Errorf("%w: it needs a key and two different accounts", ErrRefused)
	}
	if number := b.keys.Get([]byte(p.Key)); number != nil {
		var earlier Posting
		if err := json.Unmarshal(b.postings.Get(number), &earlier); err != nil {
			return fmt.Errorf("posting %q: %w", p.Key, err)
		}
		if earlier.From != p.From || earlier.To != p.To || earlier.Amount != p.Amount {
			return fmt.Errorf("%w: the key %q belongs to another posting", ErrRefused, p.Key)
		}
		return nil
	}
	if p.Amount == 0 {
		return nil
	}
	from, to, err := p.apply(b.Balance(p.From), b.Balance(p.To))
	if err != nil {
		return err
	}
	record, err := json.Marshal(p)
	if err != nil {
		return err
	}
	sequence, err := b.postings.NextSequence()
	number := binary.BigEndian.AppendUint64(nil, sequence)
	return errors.Join(err, b.postings.Put(number, record), b.keys.Put([]byte(p.Key), number), b.set(p.From, from), b.set(p.To, to), b.index(p, number))
}

// apply returns the balances of the posting's two accounts after it.
func (p Posting) apply(from, to uint64) (uint64, uint64, error) {
	switch {
	case p.From == Outside && from > math.MaxUint64-p.Amount:
		// No account holds more than has come in, so this is the only overflow there is.
		return 0, 0, fmt.Errorf("%w: the book cannot hold %d more", ErrRefused, p.Amount)
	case p.From == Outside:
		return from + p.Amount, to + p.Amount, nil
	case from < p.Amount:
		return 0, 0, fmt.Errorf("%w: %s holds %d, and %q takes %d", ErrRefused, p.From, from, p.Key, p.Amount)
	case p.To == Outside:
		return from - p.Amount, to - p.Amount, nil
	}
	return from - p.Amount, to + p.Amount, nil
}

func (b *Book) set(a Account, amount uint64) error {
	if amount == 0 {
		return b.balances.Delete([]byte(a))
	}
	return b.balances.Put([]byte(a), binary.BigEndian.AppendUint64(nil, amount))
}

func decodeAmount(stored []byte) uint64 {
	if len(stored) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(stored)
}
