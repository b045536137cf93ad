package sshdeploy

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// uploadedSuffix ends the name under which a file is uploaded. host.sh later renames the file.
const uploadedSuffix = ".new"

// A file is content that must be on a host, at a path relative to the host's directory.
type file struct {
	path, digest string
	data         []byte
	// gzipped returns data in gzip's format. It is nil unless the file is a program, since the others are small.
	gzipped func() []byte
}

func newFile(path string, data []byte) file {
	return file{path: path, digest: digestOf(data), data: data}
}

// newProgramFile returns a file that is compressed once, when the first host needs it.
func newProgramFile(path string, data []byte) file {
	f := newFile(path, data)
	f.gzipped = sync.OnceValue(func() []byte {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(data) // Writing to memory cannot fail.
		_ = w.Close()
		return packed.Bytes()
	})
	return f
}

// digestOf returns the SHA-256 of data in hexadecimal, as sha256sum prints it.
func digestOf(data []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// put copies to the host each file that is missing or different there, and returns the paths that it copied. A file is
// uploaded under a temporary name and then renamed, so the host never has half of a file.
func (h *host) put(ctx context.Context, files []file, note func(string)) (copied []string, err error) {
	changed, err := h.upload(ctx, files, note)
	if err != nil || len(changed) == 0 {
		return nil, err
	}
	place := []string{"place"}
	for _, f := range changed {
		copied, place = append(copied, f.path), append(place, f.path, f.digest)
	}
	return copied, h.runScript(ctx, 0, place...)
}

// upload returns the files that are missing or different on the host, and makes sure that the host has each of them
// under its temporary name. It calls note before it sends a program, since that can take minutes.
func (h *host) upload(ctx context.Context, files []file, note func(string)) (changed []file, err error) {
	clear(h.digests)
	digests := []string{"digests"}
	for _, f := range files {
		digests = append(digests, f.path, f.path+uploadedSuffix)
	}
	if err := h.runScript(ctx, 0, digests...); err != nil {
		return nil, err
	}
	for _, f := range files {
		if h.digests[f.path] == f.digest {
			continue
		}
		changed = append(changed, f)
		if h.digests[f.path+uploadedSuffix] == f.digest {
			continue
		}
		receive, data := "cat", f.data
		if f.gzipped != nil {
			if h.hasGzip {
				receive, data = "gzip -d", f.gzipped()
			}
			note(fmt.Sprintf("%s: sending %s, in %d MB", h.name, f.path, len(data)/1e6))
		}
		command := []string{"sh", "-c", "umask 077 && " + receive + ` >"$0"`, path.Join(h.dir, f.path) + uploadedSuffix}
		if _, err := execute(ctx, h.ssh, uploadTimeout, bytes.NewReader(data), command...); err != nil {
			return nil, fmt.Errorf("copying %s: %w", f.path, err)
		}
	}
	return changed, nil
}
