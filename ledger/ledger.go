// Package ledger is a double-entry book of whole piconero, inside a bbolt database.
//
// Every posting takes an amount from one account and gives it to another. Postings are only ever appended, no balance
// goes below zero, and a posting's key makes it safe to repeat. A Book works within its caller's database transaction,
// so that money moves together with whatever it pays for.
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

// An Account is a name under which the ledger holds money. An account exists as soon as a posting uses it.
type Account string

// Outside is the account on the other side of all money that enters or leaves the book. Its balance is what has come in
// and not gone out, which equals the sum of all other balances.
const Outside Account = "outside"

// ErrRefused is wrapped by the error of a posting that breaks a rule of the book. A refused posting has written
// nothing.
var ErrRefused = errors.New("posting refused")

// A Posting moves an amount of piconero from one account to another.
type Posting struct {
	// Key names the reason for the posting. Only the first posting with a given key takes effect.
	Key    string    `json:"key"`
	From   Account   `json:"from"`
	To     Account   `json:"to"`
	Amount uint64    `json:"amount,string"`
	Time   time.Time `json:"time"`
}

var (
	postingsBucket = []byte("ledger/postings") // the postings, by number
	keysBucket     = []byte("ledger/keys")     // the number of the posting with each key
	balancesBucket = []byte("ledger/balances") // the balances other than zero, by account
	entriesBucket  = []byte("ledger/entries")  // an index of each account's postings; see entryKey
)

// A Book is the ledger as one bbolt transaction sees it.
type Book struct{ postings, keys, balances, entries *bolt.Bucket }

// Open returns the book within a transaction. The first Open of a database creates the book, and so needs a writable
// transaction.
func Open(tx *bolt.Tx) (*Book, error) {
	var buckets [4]*bolt.Bucket
	indexed := tx.Bucket(entriesBucket) != nil
	for i, name := range [][]byte{postingsBucket, keysBucket, balancesBucket, entriesBucket} {
		buckets[i] = tx.Bucket(name)
		if buckets[i] == nil {
			var err error
			buckets[i], err = tx.CreateBucket(name)
			if err != nil {
				return nil, fmt.Errorf("create the ledger: %w", err)
			}
		}
	}
	b := &Book{postings: buckets[0], keys: buckets[1], balances: buckets[2], entries: buckets[3]}
	if !indexed {
		return b, b.indexAll()
	}
	return b, nil
}

// Balance returns the piconero that an account holds.
func (b *Book) Balance(a Account) uint64 { return decodeAmount(b.balances.Get([]byte(a))) }

// Balances yields each account that holds any money, with its balance, in the order of the accounts' names.
func (b *Book) Balances() iter.Seq2[Account, uint64] { return b.BalancesUnder("") }

// BalancesUnder yields each account that holds any money and whose name starts with prefix, with its balance, in the
// order of the accounts' names.
func (b *Book) BalancesUnder(prefix Account) iter.Seq2[Account, uint64] {
	return func(yield func(Account, uint64) bool) {
		c := b.balances.Cursor()
		for k, v := c.Seek([]byte(prefix)); k != nil && bytes.HasPrefix(k, []byte(prefix)); k, v = c.Next() {
			if !yield(Account(k), decodeAmount(v)) {
				return
			}
		}
	}
}

// Posted reports whether the book has a posting with this key.
func (b *Book) Posted(key string) bool { return b.keys.Get([]byte(key)) != nil }

// Post appends a posting to the book, and updates the two balances. It does nothing if the same posting is in the book
// already, or if the amount is zero.
func (b *Book) Post(p Posting) error {
	if p.Key == "" || p.From == "" || p.To == "" || p.From == p.To {
		return fmt.Errorf("%w: a posting needs a key and two different accounts, and has the key %q, from %q to %q",
			ErrRefused, p.Key, p.From, p.To)
	}
	if number := b.keys.Get([]byte(p.Key)); number != nil {
		var earlier Posting
		if err := json.Unmarshal(b.postings.Get(number), &earlier); err != nil {
			return fmt.Errorf("read the stored posting with the key %q: %w", p.Key, err)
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
	return errors.Join(
		err,
		b.postings.Put(number, record),
		b.keys.Put([]byte(p.Key), number),
		b.setBalance(p.From, from),
		b.setBalance(p.To, to),
		b.index(p, number),
	)
}

// apply takes the balances of a posting's two accounts, and returns what they are after the posting. It refuses an
// overdraft or an overflow.
func (p Posting) apply(from, to uint64) (uint64, uint64, error) {
	switch {
	case p.From == Outside && from > math.MaxUint64-p.Amount:
		// No account holds more than has come in, so only the balance of Outside can overflow.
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

func (b *Book) setBalance(a Account, amount uint64) error {
	if amount == 0 {
		return b.balances.Delete([]byte(a))
	}
	return b.balances.Put([]byte(a), binary.BigEndian.AppendUint64(nil, amount))
}

// decodeAmount returns the amount in a stored balance, or 0 if no valid balance is stored.
func decodeAmount(stored []byte) uint64 {
	if len(stored) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(stored)
}
