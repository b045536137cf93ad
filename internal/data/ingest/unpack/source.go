// Package unpack presents a file, a folder or an archive as one sorted list of files,
// whatever the packing. It never makes a path of a name in an archive: what has to be
// unpacked goes end to end into a temporary file, so no name can escape anywhere.
package unpack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// Limits on a source. Compressed data may grow to the allowance plus maxRatio times its
// size: real data stays far under that ratio, and a bomb is five times over it.
const (
	MaxFiles  = 1 << 22
	MaxBytes  = 1 << 40
	allowance = 1 << 30
	maxRatio  = 200
	maxName   = 1024
)

// A Progress hears how much of something is done. total is 0 when it is not known.
type Progress func(what string, done, total int64)

// A Source owns the handles and temporary files behind its Files.
type Source struct {
	ctx      context.Context
	progress Progress
	limit    int64 // on what any file or archive unpacks to
	most     int64 // that the limit may rise to
	closers  []io.Closer
}

// New returns a source whose files can be read until ctx ends, or Close is called.
func New(ctx context.Context, progress Progress) *Source {
	return &Source{ctx: ctx, progress: progress, limit: allowance, most: MaxBytes}
}

// Bound keeps what is unpacked to so many bytes, however large the source is. 0 is no bound.
func (s *Source) Bound(bytes int64) *Source {
	s.most = cmp.Or(bytes, s.most)
	s.limit = min(s.limit, s.most)
	return s
}

// Close removes the temporary files.
func (s *Source) Close() {
	for _, c := range s.closers {
		_ = c.Close() // nothing in them is wanted any more
	}
}

// admit raises the limit for bytes that the user supplied.
func (s *Source) admit(size int64) { s.limit = min(s.limit+maxRatio*min(size, MaxBytes), s.most) }

func (s *Source) tooLarge() error {
	return fmt.Errorf("it unpacks to more than %d bytes, the limit for a source of its size; if it is genuine, unpack it first", s.limit)
}

// List returns the files under a folder, or else the one file at that path.
func (s *Source) List(name string) (files []File, isFolder bool, err error) {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, false, errors.New("it does not exist")
	case err != nil:
		return nil, false, err
	case info.IsDir():
		if err := s.walk(&diskFolder{name}, name, "", []fs.FileInfo{info}, &files); err != nil {
			return nil, true, err
		}
		files, err = sorted(files)
		return files, true, err
	case info.Mode().IsRegular():
		s.admit(info.Size())
		return []File{{Name: filepath.Base(name), size: info.Size(), source: s, home: diskPath(name)}}, false, nil
	}
	pipe, err := os.Open(name)
	if err != nil {
		return nil, false, err
	}
	s.closers = append(s.closers, pipe)
	file, err := s.Receive(filepath.Base(name), pipe, "bytes received", 0)
	return []File{file}, false, err
}

// walk follows links, as people build datasets out of them.
func (s *Source) walk(top *diskFolder, dir, prefix string, above []fs.FileInfo, files *[]File) error {
	entries, err := os.ReadDir(dir)
	if err = errors.Join(err, s.ctx.Err()); err != nil {
		return err
	}
	for _, entry := range entries {
		if isClutter(entry.Name()) {
			continue
		}
		full, name := filepath.Join(dir, entry.Name()), prefix+norm.NFC.String(entry.Name())
		info, err := os.Stat(full)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("%s is a link to nothing; mend it or remove it", name)
		case err != nil:
			return err
		case len(*files) == MaxFiles:
			return errTooMany
		case info.Mode().IsRegular():
			s.admit(info.Size())
			file := File{Name: name, size: info.Size(), source: s, home: top}
			if filepath.Join(top.path, name) != full { // its accents were not composed
				file.home = diskPath(full)
			}
			*files = append(*files, file)
		case slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			return fmt.Errorf("%s is a link to a folder that holds it; remove the link", name)
		case info.IsDir():
			if err := s.walk(top, full, name+"/", append(above, info), files); err != nil {
				return err
			}
		}
	}
	return nil
}

var errTooMany = fmt.Errorf("it holds more than %d files, which is the limit", MaxFiles)

// isClutter reports whether a file or folder is one that systems leave behind unasked.
func isClutter(name string) bool {
	return strings.HasPrefix(name, ".") || name == "__MACOSX" || name == "@eaDir" ||
		strings.EqualFold(name, "Thumbs.db") || strings.EqualFold(name, "desktop.ini")
}

// entryName returns the name of an archive's entry as List would give it, or "" for clutter.
func entryName(raw string) (string, error) {
	if len(raw) > maxName {
		return "", fmt.Errorf("the name %.60q... is longer than %d bytes, which is the limit", raw, maxName)
	}
	name := path.Clean(strings.TrimLeft(strings.ReplaceAll(raw, `\`, "/"), "/"))
	parts := strings.Split(name, "/")
	if parts[0] == ".." {
		return "", fmt.Errorf("the entry %q points outside the archive; pack it again from inside its folder", raw)
	} else if slices.ContainsFunc(parts, isClutter) {
		return "", nil
	}
	return norm.NFC.String(name), nil
}

func byName(a, b File) int { return strings.Compare(a.Name, b.Name) }

func sorted(files []File) ([]File, error) {
	slices.SortFunc(files, byName)
	for i := 1; i < len(files); i++ {
		if files[i].Name == files[i-1].Name {
			return nil, fmt.Errorf("it holds %s twice; keep one", files[i].Name)
		}
	}
	return files, nil
}
