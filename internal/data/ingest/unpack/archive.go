package unpack

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
)

func isZip(head []byte) bool {
	return bytes.HasPrefix(head, []byte("PK\x03\x04")) || bytes.HasPrefix(head, []byte("PK\x05\x06"))
}

// IsArchive reports whether a file with these first bytes is a zip or tar archive.
func IsArchive(head []byte) bool {
	return isZip(head) ||
		len(head) >= 512 && (string(head[257:263]) == "ustar\x00" || string(head[257:265]) == "ustar  \x00")
}

// Entries returns the files in an archive.
func (f File) Entries() ([]File, error) {
	f.source.folders = nil
	head, err := f.Head()
	if err != nil {
		return nil, err
	} else if isZip(head) {
		return f.zipEntries()
	}
	return f.tarEntries()
}

type zipEntry struct{ *zip.File }

func (e zipEntry) open(File) (io.ReadCloser, error) {
	r, err := e.Open()
	if err != nil {
		return nil, damage(err)
	}
	return r, nil
}

// zipEntries lists the files of a zip archive without copying them. Package zip stops each file at its declared size.
func (f File) zipEntries() ([]File, error) {
	content, err := f.RandomAccess()
	if err != nil {
		return nil, err
	}
	archive, err := zip.NewReader(content, content.Size())
	switch {
	case errors.Is(err, zip.ErrFormat):
		return nil, errors.New("the zip file is cut off or damaged; download it again")
	case err != nil && !errors.Is(err, zip.ErrInsecurePath): // entryName checks the paths.
		return nil, damage(err)
	case len(archive.File) > maxFiles:
		return nil, errTooMany
	}
	files, left := make([]File, 0, len(archive.File)), uint64(f.source.limit)
	for _, entry := range archive.File {
		name, err := entryName(entry.Name)
		switch {
		case err != nil:
			return nil, err
		case name == "" || entry.Mode().IsDir():
			f.source.noteFolder(entry.Name, entry.Mode().IsDir())
			continue
		case entry.Mode()&fs.ModeSymlink != 0:
			return nil, fmt.Errorf("%s is a link; pack the files themselves", name)
		case entry.Flags&1 != 0:
			return nil, fmt.Errorf("%s is locked with a password; unpack the archive first", name)
		case entry.Method != zip.Store && entry.Method != zip.Deflate:
			return nil, fmt.Errorf("%s is compressed by method %d, and only deflate is read; unpack the archive first",
				name, entry.Method)
		case entry.UncompressedSize64 > left:
			return nil, f.source.tooLarge()
		}
		left -= entry.UncompressedSize64
		size := int64(entry.UncompressedSize64)
		files = append(files, File{Name: name, size: size, source: f.source, home: zipEntry{entry}})
	}
	return sorted(files)
}

// tarEntries copies the files of a tar archive to a temporary file, because they will be read in the order of their
// names and a tar file can only be read from start to end.
func (f File) tarEntries() ([]File, error) {
	r, err := f.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	temp, scratch, err := f.Scratch()
	if err != nil {
		return nil, err
	}
	var (
		// A growing slice of Files would take several times the memory of names and sizes.
		names   strings.Builder // Each name ends with a NUL.
		sizes   []int64
		links   [][2]string
		offset  int64
		archive = tar.NewReader(r)
		w       = bufio.NewWriterSize(scratch, 256<<10)
	)
	for count := 0; ; count++ {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return nil, damage(err)
		}
		name, err := entryName(entry.Name)
		switch {
		case err != nil:
			return nil, err
		case count == maxFiles:
			return nil, errTooMany
		case entry.Size > f.source.limit-offset:
			return nil, f.source.tooLarge()
		case entry.Typeflag == tar.TypeXGlobalHeader:
		case name == "" || entry.Typeflag == tar.TypeDir:
			f.source.noteFolder(entry.Name, entry.Typeflag == tar.TypeDir)
		case entry.Typeflag == tar.TypeLink:
			links = append(links, [2]string{name, entry.Linkname})
		case entry.Typeflag == tar.TypeSymlink && path.IsAbs(entry.Linkname):
			return nil, badLink(name, entry.Linkname)
		case entry.Typeflag == tar.TypeSymlink:
			links = append(links, [2]string{name, path.Join(path.Dir(name), entry.Linkname)})
		case entry.FileInfo().Mode().IsRegular():
			size, err := w.ReadFrom(archive)
			if err != nil {
				return nil, damage(err)
			}
			names.WriteString(name + "\x00")
			sizes, offset = append(sizes, size), offset+size
		}
	}
	// Reading to the end of the file makes gzip verify its checksum.
	if _, err := io.Copy(io.Discard, r); err != nil {
		return nil, err
	} else if err := w.Flush(); err != nil {
		return nil, err
	}
	files := make([]File, len(sizes), len(sizes)+len(links))
	next, rest := File{source: f.source, home: &heap{temp}}, names.String()
	for i, size := range sizes {
		next.offset, next.size = next.offset+next.size, size
		next.Name, rest, _ = strings.Cut(rest, "\x00")
		files[i] = next
	}
	return withLinks(files, links)
}

// withLinks adds each link of a tar archive as a second name for its target. A link is a pair of name and target.
func withLinks(files []File, links [][2]string) ([]File, error) {
	slices.SortFunc(files, byName)
	regular := len(files)
	for _, link := range links {
		target, _ := entryName(link[1]) // A failure gives "", which matches no file.
		i, found := slices.BinarySearchFunc(files[:regular], File{Name: target}, byName)
		if !found {
			return nil, badLink(link[0], link[1])
		}
		// When tar is given a file twice, it writes the second copy as a link to itself.
		if file := files[i]; link[0] != target {
			file.Name = link[0]
			files = append(files, file)
		}
	}
	return sorted(files)
}

func badLink(name, target string) error {
	return fmt.Errorf("%s is a link to %.200q, which is not a file in the archive; pack it with tar --dereference",
		name, target)
}
