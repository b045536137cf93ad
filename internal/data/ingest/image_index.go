package ingest

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
)

// An imageIndex finds the image that a cell in a file of labels names. The cell may leave out the extension and any
// of the enclosing folders, or may be a path on the machine where the file was written.
type imageIndex struct {
	root string // the folder that holds all the files of the source
	// entries is sorted by the keys read backwards, so that the paths with the same ending lie together.
	entries []indexEntry
}

type indexEntry struct {
	key, extension string // key is a slash and the image's path, without its extension
	file           int    // the index among the files of the source
}

// splitExtension cuts the extension of an image from a name, and returns that extension in lower case.
func splitExtension(name string) (stem, extension string) {
	extension = path.Ext(name)
	if lower := strings.ToLower(extension); slices.Contains(imageExtensions, lower) {
		return strings.TrimSuffix(name, extension), lower
	}
	return name, ""
}

func compareBackwards(a, b string) int {
	for i := 1; i <= min(len(a), len(b)); i++ {
		if x, y := a[len(a)-i], b[len(b)-i]; x != y {
			return cmp.Compare(x, y)
		}
	}
	return cmp.Compare(len(a), len(b))
}

// indexImages returns an index of the files for which isImage, given a file's index, is true.
func indexImages(files []unpack.File, isImage func(file int) bool) *imageIndex {
	x := &imageIndex{root: table.Tidy(commonFolder(files))}
	for i, f := range files {
		if isImage(i) {
			stem, extension := splitExtension(table.Tidy(f.Name)) // Cells are tidied, so names must be too.
			x.entries = append(x.entries, indexEntry{"/" + stem, extension, i})
		}
	}
	slices.SortFunc(x.entries, func(a, b indexEntry) int {
		return cmp.Or(compareBackwards(a.key, b.key), cmp.Compare(a.file, b.file))
	})
	return x
}

// mostMatches bounds the images that are returned for one name, so that a very common name costs little time.
const mostMatches = 64

// ending returns the images whose paths end in the given folders and name. With isWhole, nothing may precede them.
// An image with another extension counts only if none has the name's own, since images are often converted.
func (x *imageIndex) ending(name string, isWhole bool) (files []int) {
	stem, extension := splitExtension(name)
	key := "/" + stem
	first, _ := slices.BinarySearchFunc(x.entries, key, func(e indexEntry, key string) int {
		return compareBackwards(e.key, key)
	})
	var converted []int
	for _, e := range x.entries[first:] {
		if !strings.HasSuffix(e.key, key) || isWhole && e.key != key || len(files)+len(converted) == mostMatches {
			break
		}
		if extension == "" || extension == e.extension {
			files = append(files, e.file)
		} else {
			converted = append(converted, e.file)
		}
	}
	if files == nil || len(files)+len(converted) == mostMatches {
		return append(files, converted...)
	}
	return files
}

// find returns the images that a cell could name. folder is that of the file of labels.
func (x *imageIndex) find(cell, folder string) []int {
	if cell == "" {
		return nil
	}
	name := strings.TrimLeft(path.Clean(strings.ReplaceAll(cell, `\`, "/")), "/")
	for more, isFirst := true, true; more; isFirst = false {
		for _, from := range []string{folder, x.root} {
			if files := x.ending(path.Join(from, name), true); files != nil {
				return files
			}
		}
		// Once a path has lost its first folders it must match whole, or test/1.png would be taken for train/1.png.
		if isFirst {
			if files := x.ending(name, false); files != nil {
				return files
			}
		}
		_, name, more = strings.Cut(name, "/")
	}
	if id, isFloat := strings.CutSuffix(cell, ".0"); isFloat && !strings.Contains(id, ".") {
		return x.find(id, folder) // pandas writes whole numbers so once their column has had a gap.
	}
	return nil
}
