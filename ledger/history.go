package ledger

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
)

// An Entry is a posting, with its place in the book, counted from 1.
type Entry struct {
	Number uint64
	Posting
}

func entryKey(a Account, number []byte) []byte { return slices.Concat([]byte(a), []byte{0}, number) }

func (b *Book) index(p Posting, number []byte) error {
	return errors.Join(b.entries.Put(entryKey(p.From, number), nil), b.entries.Put(entryKey(p.To, number), nil))
}

func (b *Book) indexAll() error {
	return b.postings.ForEach(func(number, record []byte) error {
		var p Posting
		if json.Unmarshal(record, &p) != nil {
			return nil // Check reports it
		}
		return b.index(p, number)
	})
}

// History returns up to most of an account's postings whose numbers are below before, the
// newest first.
func (b *Book) History(a Account, before uint64, most int) (entries []Entry, err error) {
	c, prefix := b.entries.Cursor(), entryKey(a, nil)
	first := c.Prev
	if key, _ := c.Seek(entryKey(a, binary.BigEndian.AppendUint64(nil, before))); key == nil {
		first = c.Last
	}
	for key, _ := first(); bytes.HasPrefix(key, prefix) && len(entries) < most; key, _ = c.Prev() {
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
	c := b.keys.Cursor()
	for key, number := c.Seek([]byte(prefix)); key != nil && bytes.HasPrefix(key, []byte(prefix)); key, number = c.Next() {
		var p Posting
		if err := json.Unmarshal(b.postings.Get(number), &p); err != nil {
			return nil, err
		}
		postings = append(postings, p)
	}
	return postings, nil
}

// Digest hashes the first so many postings, so that copies of a book can be compared while they
// grow. It returns nil if the book has fewer.
func (b *Book) Digest(postings uint64) []byte {
	if b.postings.Sequence() < postings {
		return nil
	}
	hash, c := sha256.New(), b.postings.Cursor()
	for number, record := c.First(); number != nil && binary.BigEndian.Uint64(number) <= postings; number, record = c.Next() {
		hash.Write(record)
	}
	return hash.Sum(nil)
}
