// Package unpack presents a file, a folder or an archive as one sorted list of files. The name of an archive's entry
// is never used as a path on disk. Entries that must be unpacked are written end to end into one temporary file, so a
// hostile name cannot escape to another folder.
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

// These are the limits on a source. Compressed data may grow to the allowance plus maxRatio times its own size. Real
// data stays far below that ratio, and a decompression bomb exceeds it five times over.
const (
	maxFiles  = 1 << 22
	MaxBytes  = 1 << 40
	allowance = 1 << 30
	maxRatio  = 200
	maxName   = 1024
)

// A Progress is called with a count of finished items, which what names. total is 0 when the total is unknown.
type Progress func(what string, done, total int64)

// A Source owns the handles and temporary files behind its Files.
type Source struct {
	ctx      context.Context
	progress Progress
	limit    int64 // the most bytes that any file or archive may unpack to
	most     int64 // the ceiling to which limit may rise
	closers  []io.Closer
	folders  []string // folders of the latest folder or archive to be listed, among them all that have no files
}

// New returns a source whose files can be read until ctx ends, or Close is called.
func New(ctx context.Context, progress Progress) *Source {
	return &Source{ctx: ctx, progress: progress, limit: allowance, most: MaxBytes}
}

// Bound limits the bytes that any file may unpack to, however large the source is. Zero keeps the default, MaxBytes.
func (s *Source) Bound(bytes int64) *Source {
	s.most = cmp.Or(bytes, s.most)
	s.limit = min(s.limit, s.most)
	return s
}

// Close closes the source's open files and removes its temporary files.
func (s *Source) Close() {
	for _, c := range slices.Backward(s.closers) { // Windows removes a folder only once its files are closed.
		_ = c.Close() // Their content is no longer needed.
	}
}

// admit raises the unpacking limit in proportion to a file that the user supplied.
func (s *Source) admit(size int64) { s.limit = min(s.limit+maxRatio*min(size, MaxBytes), s.most) }

func (s *Source) tooLarge() error {
	if s.limit == s.most { // Unpacking the source would not raise this limit.
		return fmt.Errorf("the source unpacks to more than %d bytes, the limit for a source", s.limit)
	}
	return fmt.Errorf("the source unpacks to more than %d bytes, the limit for a source of its size; "+
		"if it is genuine, unpack it first", s.limit)
}

// List returns the files under the folder at name, or the single file at name. A pipe is copied to a temporary file.
func (s *Source) List(name string) (files []File, isFolder bool, err error) {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, false, errors.New("the file or folder does not exist")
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

// walk appends the files under dir to files. It follows symbolic links, because people build datasets out of links.
func (s *Source) walk(top *diskFolder, dir, prefix string, above []fs.FileInfo, files *[]File) error {
	entries, err := os.ReadDir(dir)
	err = errors.Join(err, s.ctx.Err())
	if err != nil {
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
		case len(*files) == maxFiles:
			return errTooMany
		case info.Mode().IsRegular():
			s.admit(info.Size())
			file := File{Name: name, size: info.Size(), source: s, home: top}
			if filepath.Join(top.path, name) != full { // NFC changed the name, so the real path must be kept.
				file.home = diskPath(full)
			}
			*files = append(*files, file)
		case slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			return fmt.Errorf("%s is a link to a folder that holds it; remove the link", name)
		case info.IsDir():
			before := len(*files)
			if err := s.walk(top, full, name+"/", append(above, info), files); err != nil {
				return err
			} else if len(*files) == before {
				s.folders = append(s.folders, name)
			}
		}
	}
	return nil
}

// noteFolder records the folder that an archive's entry is, or that a hidden entry such as .gitkeep lies in.
func (s *Source) noteFolder(entry string, isFolder bool) {
	if !isFolder {
		entry = path.Dir(strings.ReplaceAll(entry, `\`, "/"))
	}
	if name, _ := entryName(entry); name != "" { // The caller has already refused a bad name.
		s.folders = append(s.folders, name)
	}
}

// EmptyFolders returns the names of the folders directly in parent that hold none of the files. files is the latest
// listing of a folder or an archive, and parent is "" or ends in a slash.
func (s *Source) EmptyFolders(files []File, parent string) (names []string) {
	for _, folder := range s.folders {
		i, _ := slices.BinarySearchFunc(files, File{Name: folder + "/"}, byName)
		hasFiles := i < len(files) && strings.HasPrefix(files[i].Name, folder+"/")
		if dir, name := path.Split(folder); dir == parent && !hasFiles {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

var errTooMany = fmt.Errorf("the source holds more than %d files, which is the limit", maxFiles)

// isClutter reports whether a file or folder is hidden, or is one that operating systems create on their own.
func isClutter(name string) bool {
	return strings.HasPrefix(name, ".") || name == "__MACOSX" || name == "@eaDir" ||
		strings.EqualFold(name, "Thumbs.db") || strings.EqualFold(name, "desktop.ini")
}

// entryName normalises the name of an archive's entry to the form that List gives. It returns "" for clutter.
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
			return nil, fmt.Errorf("the source holds %s twice; keep one", files[i].Name)
		}
	}
	return files, nil
}
