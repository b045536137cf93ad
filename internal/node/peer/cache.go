package peer

import (
	"sync"

	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
)

// A cache keeps shards on disk, and never more than its limit. It is safe for concurrent use.
type cache struct {
	store                 *blobstore.Store
	mu                    sync.Mutex
	limitBytes, usedBytes int64
}

func openCache(dir string, limitBytes int64) (c *cache, err error) {
	c = &cache{limitBytes: limitBytes}
	if c.store, err = blobstore.OpenCache(dir); err == nil {
		c.usedBytes, err = c.store.Trim(limitBytes)
	}
	return c, err
}

func (c *cache) get(hash blob.Hash) ([]byte, bool) {
	data, err := c.store.Get(hash)
	return data, err == nil && c.store.Touch(hash)
}

func (c *cache) put(data []byte) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size := int64(len(data))
	if size > c.limitBytes {
		return nil
	}
	if c.usedBytes+size > c.limitBytes {
		// Making room reads the whole directory, so it makes some to spare.
		if c.usedBytes, err = c.store.Trim((c.limitBytes - size) / 10 * 9); err != nil {
			return err
		}
	}
	c.usedBytes += size
	_, err = c.store.Put(data)
	return err
}
