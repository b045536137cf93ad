package unpack

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// archiveEnding matches the end of the name of a zip or tar archive.
var archiveEnding = regexp.MustCompile(`(?i)\.(zip|tar|tar\.gz|tgz)$`)

// HasArchiveName reports whether a file's name says that it is a zip or tar archive.
func HasArchiveName(f File) bool { return archiveEnding.MatchString(f.Name) }

// Expand replaces each archive among files by its entries, as if it had been unpacked where it lies. An archive whose
// entries are not all in a folder of the archive's own name is given such a folder, so that train.zip and test.zip stay
// apart. Expand returns nil if no file is an archive.
func (s *Source) Expand(files []File) ([]File, error) {
	if !slices.ContainsFunc(files, HasArchiveName) {
		return nil, nil
	}
	var all []File
	folders, left := s.folders, s.limit
	for _, f := range files {
		if !HasArchiveName(f) {
			all = append(all, f)
			continue
		}
		entries, err := f.Entries()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name, err)
		}
		prefix := archiveEnding.ReplaceAllString(f.Name, "/")
		own := path.Base(prefix) + "/"
		if !slices.ContainsFunc(entries, func(e File) bool { return !strings.HasPrefix(e.Name, own) }) {
			prefix = strings.TrimSuffix(prefix, own)
		}
		for _, e := range entries {
			e.Name, left = prefix+e.Name, left-e.size
			all = append(all, e)
		}
		for _, folder := range s.folders {
			folders = append(folders, prefix+folder)
		}
		if left < 0 {
			return nil, s.tooLarge()
		} else if len(all) > maxFiles {
			return nil, errTooMany
		}
	}
	s.folders = folders
	return sorted(all)
}
