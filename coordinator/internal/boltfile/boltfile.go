// Package boltfile finds damage in a bbolt file before the file is opened for use. bbolt trusts its pages, so a file
// that is cut short or has zeroed pages would otherwise end the process with a bus error or a panic.
package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Damage is the error for a bbolt file that is cut short or corrupt.
type Damage struct {
	Path  string
	Cause error
}

func (d *Damage) Error() string { return fmt.Sprintf("%s is damaged: %v", d.Path, d.Cause) }

// A RecordCheck returns what is wrong with a value in the named bbolt bucket, or nil if the value is sound.
type RecordCheck func(bucket string, value []byte) error

// Check reads every record of the file at path, and changes nothing. A file that is missing or empty passes.
func Check(path string, checkRecord RecordCheck) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	} else if err != nil {
		return err
	}
	err = read(path, info.Size(), checkRecord)
	_, ofTheSystem := errors.AsType[syscall.Errno](err)
	if ofTheSystem || errors.Is(err, bolterrors.ErrTimeout) {
		return fmt.Errorf("open %s: %w", path, err)
	} else if err != nil {
		return &Damage{path, err}
	}
	return nil
}

// read walks the whole file, and turns the faults and panics that damaged pages cause into errors.
func read(path string, size int64, checkRecord RecordCheck) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errors.New("a page of the database is corrupt")
		}
	}()
	// A read-only open does not walk the pages, which bbolt would do on a goroutine whose panic nobody can catch.
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }() // the file was only read
	return db.View(func(tx *bolt.Tx) error {
		if size < tx.Size() {
			return fmt.Errorf("the file is cut short, to %d of %d bytes", size, tx.Size())
		}
		if err := checkHeaders(path, db.Info().PageSize); err != nil {
			return err
		}
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			return checkBucket(string(name), bucket, checkRecord)
		})
	})
}

// checkHeaders checks both of a bbolt file's header pages. If the newer page were lost, bbolt would silently go back by
// one transaction.
func checkHeaders(path string, pageSize int) error {
	const magic, magicOffset = 0xED0CDAED, 16
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // the file was only read
	for page := range 2 {
		var field [4]byte
		if _, err := file.ReadAt(field[:], int64(page*pageSize+magicOffset)); err != nil {
			return err
		}
		if binary.NativeEndian.Uint32(field[:]) != magic {
			return fmt.Errorf("header page %d is lost", page)
		}
	}
	return nil
}

// checkBucket checks the order of the keys in a bbolt bucket, and each of its values, including nested buckets.
func checkBucket(name string, bucket *bolt.Bucket, checkRecord RecordCheck) error {
	var previous []byte
	return bucket.ForEach(func(key, value []byte) error {
		if bytes.Compare(key, previous) <= 0 {
			return fmt.Errorf("the keys of its %s are out of order", name)
		}
		previous = key
		if value == nil && bucket.Bucket(key) != nil {
			return checkBucket(name, bucket.Bucket(key), checkRecord)
		}
		if err := checkRecord(name, value); err != nil {
			return fmt.Errorf("a record of its %s cannot be read: %w", name, err)
		}
		return nil
	})
}
