package ledger

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
)

// An Entry is a posting together with its number in the book. The numbers count from 1.
type Entry struct {
	Number uint64
	Posting
}

// entryKey returns the key under which the index lists one posting of an account: the account's name, a zero byte, and
// the posting's number. The index stores no values.
func entryKey(a Account, number []byte) []byte { return slices.Concat([]byte(a), []byte{0}, number) }

// index lists a posting under both of its accounts, for History.
func (b *Book) index(p Posting, number []byte) error {
	return errors.Join(b.entries.Put(entryKey(p.From, number), nil), b.entries.Put(entryKey(p.To, number), nil))
}

// indexAll builds the index for History in a database that was written without that index.
func (b *Book) indexAll() error {
	return b.postings.ForEach(func(number, record []byte) error {
		var p Posting
		if json.Unmarshal(record, &p) != nil {
			return nil // Check reports a damaged posting.
		}
		return b.index(p, number)
	})
}

// History returns up to limit of an account's postings, the newest first. It returns only postings whose numbers are
// below before.
func (b *Book) History(a Account, before uint64, limit int) (entries []Entry, err error) {
	c, prefix := b.entries.Cursor(), entryKey(a, nil)
	first := c.Prev
	if key, _ := c.Seek(entryKey(a, binary.BigEndian.AppendUint64(nil, before))); key == nil {
		first = c.Last
	}
	for key, _ := first(); bytes.HasPrefix(key, prefix) && len(entries) < limit; key, _ = c.Prev() {
		number := key[len(prefix):]
		e := Entry{Number: binary.BigEndian.Uint64(number)}
		if err := json.Unmarshal(b.postings.Get(number), &e.Posting); err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// PostingsUnder returns the postings whose keys start with prefix, in the order of those keys.
func (b *Book) PostingsUnder(prefix string) (postings []Posting, err error) {
	c, start := b.keys.Cursor(), []byte(prefix)
	for key, number := c.Seek(start); key != nil && bytes.HasPrefix(key, start); key, number = c.Next() {
		var p Posting
		if err := json.Unmarshal(b.postings.Get(number), &p); err != nil {
			return nil, err
		}
		postings = append(postings, p)
	}
	return postings, nil
}

// Digest returns the hash of the given number of postings from the start of the book, so that copies of a book can be
// compared while they grow. It returns nil if the book has fewer postings than that.
func (b *Book) Digest(postings uint64) []byte {
	if b.postings.Sequence() < postings {
		return nil
	}
	hash, c := sha256.New(), b.postings.Cursor()
	for number, record := c.First(); number != nil; number, record = c.Next() {
		if binary.BigEndian.Uint64(number) > postings {
			break
		}
		hash.Write(record)
	}
	return hash.Sum(nil)
}
