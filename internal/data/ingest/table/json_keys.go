package table

import (
	"bytes"
	"hash/maphash"
)

// A jsonKey holds what is needed each time that a key occurs in a JSON file.
type jsonKey struct {
	start, end uint32 // where the key's name lies among the names of all keys
	parent     int    // the number of the key whose object has this key, or topLevel
	seenIn     int    // the number of the last object that had the key

	hasNumbers, hasText, hasScalars bool
}

// topLevel is the parent of a row's own keys.
const topLevel = -1

// A keyIndex numbers the keys of a JSON file in the order of their first appearance.
//
// A row may have its keys in any order, so a wide table is looked up at random. A map from strings to fields spreads
// over megabytes, and each lookup then misses the processor's cache several times. This hash table takes about 50 bytes
// for a key, in three arrays that hold no pointers.
type keyIndex struct {
	keys  []jsonKey
	names []byte
	slots []int32 // a key's number plus one, or 0; at most half are filled, and their count is a power of two
	seed  maphash.Seed
}

func newKeyIndex() keyIndex { return keyIndex{slots: make([]int32, 16), seed: maphash.MakeSeed()} }

// slot returns the slot that holds a key, or else the empty slot in which the key belongs.
func (x *keyIndex) slot(parent int, name []byte) *int32 {
	const scatter = 0x9e3779b97f4a7c15 // This keeps one name under many parents from filling adjacent slots.
	for i := maphash.Bytes(x.seed, name) + uint64(parent)*scatter; ; i++ {
		slot := &x.slots[i&uint64(len(x.slots)-1)]
		if *slot == 0 {
			return slot
		} else if key := &x.keys[*slot-1]; key.parent == parent && bytes.Equal(x.names[key.start:key.end], name) {
			return slot
		}
	}
}

// find returns the number of a key, if it has been added.
func (x *keyIndex) find(parent int, name []byte) (number int, found bool) {
	number = int(*x.slot(parent, name)) - 1
	return number, number >= 0
}

// add returns the number that it gives to a new key.
func (x *keyIndex) add(parent int, name []byte) int {
	if 2*len(x.keys) >= len(x.slots) {
		x.slots = make([]int32, 2*len(x.slots))
		for i, key := range x.keys {
			*x.slot(key.parent, x.names[key.start:key.end]) = int32(i + 1)
		}
	}
	start := len(x.names)
	x.names = append(x.names, name...)
	x.keys = append(x.keys, jsonKey{start: uint32(start), end: uint32(len(x.names)), parent: parent})
	*x.slot(parent, name) = int32(len(x.keys))
	return len(x.keys) - 1
}
