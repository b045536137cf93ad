package ingest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/picture"
	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// imageExtensions lists the extensions that mark a file as an image. Such a file is never skipped silently, even if
// it cannot be decoded.
var imageExtensions = strings.Fields(".png .jpg .jpeg .jpe .jfif .gif .bmp .webp .tif .tiff .heic .avif .ppm .pgm")

func hasImageName(f unpack.File) bool { return slices.Contains(imageExtensions, f.Ext()) }

func isImage(f unpack.File) bool {
	if hasImageName(f) {
		return true
	}
	head, _ := f.Head() // A file that cannot be read and has no image extension counts as a stray file.
	return picture.Kind(head) != ""
}

// A folder holds the files under a path, sorted by name. Subfolders are slices of the same list, because the list may
// be very long.
type folder struct {
	path  string // empty, or ending in a slash
	files []unpack.File
}

// children returns the subfolders of f that contain an image, and reports whether an image lies directly in f.
func (f folder) children() (children map[string]folder, hasImage bool) {
	children = map[string]folder{}
	for rest := f.files; len(rest) > 0; {
		name, _, deeper := strings.Cut(rest[0].Name[len(f.path):], "/")
		n, path := 1, f.path+name+"/"
		for deeper && n < len(rest) && strings.HasPrefix(rest[n].Name, path) {
			n++
		}
		if !deeper {
			hasImage = hasImage || hasImageName(rest[0])
		} else if slices.ContainsFunc(rest[:n], isImage) {
			children[name] = folder{path, rest[:n]}
		}
		rest = rest[n:]
	}
	return children, hasImage
}

// unwrapped descends through folders that have a single subfolder of images, and returns the subfolders of the first
// folder that has several. Those subfolders are the classes or the splits.
func (f folder) unwrapped() map[string]folder {
	for {
		children, _ := f.children()
		if len(children) != 1 {
			return children
		}
		for _, only := range children {
			f = only
		}
	}
}

func claimsImages(files []unpack.File) bool { return len(folder{files: files}.unwrapped()) > 0 }

// classFolders returns the class folders of each split, indexed by class name.
func classFolders(files []unpack.File) (splits [dataset.Test + 1]map[string]folder, err error) {
	top := folder{files: files}.unwrapped()
	names := slices.Sorted(maps.Keys(top))
	// A folder named "train" may be a class of vehicles. The folder is a split only if it has subfolders.
	hasSplits, allSplits, inner := false, true, map[string]int{}
	for name, f := range top {
		split, isSplit := splitsByWord[strings.ToLower(name)]
		children, hasImage := f.children()
		hasSplits = hasSplits || isSplit && split == dataset.Train && len(f.unwrapped()) > 0
		allSplits = allSplits && isSplit
		for child := range children {
			if !hasImage && len(children) > 1 {
				inner[child]++
			}
		}
	}
	if !hasSplits && !allSplits {
		for _, child := range slices.Sorted(maps.Keys(inner)) {
			if inner[child] > 1 {
				return splits, fmt.Errorf("the folders %s hold folders of the same names, such as %s, "+
					"so it is not clear which are the classes; arrange them as train/CLASS and test/CLASS, "+
					"or set file to one folder", table.List(names), child)
			}
		}
		splits[dataset.Train] = top
		return splits, nil
	}
	for _, name := range names {
		split, ok := splitsByWord[strings.ToLower(name)]
		if !ok || splits[split] != nil {
			return splits, fmt.Errorf("the folders %s are not one each of train, val and test; "+
				"rename or remove %s, or set file to one folder", table.List(names), name)
		}
		splits[split] = top[name].unwrapped()
		if len(splits[split]) == 0 {
			splits[split], _ = top[name].children() // A test split may have just one class.
		}
		if len(splits[split]) == 0 {
			return splits, fmt.Errorf("%s has no folder for each class, so its images have no labels; "+
				"sort them into folders, or set file to the folder to read", top[name].path)
		}
	}
	if splits[dataset.Train] == nil {
		return splits, fmt.Errorf("the source has the folders %s, and none named train; "+
			"set file to the one to train on", table.List(names))
	}
	return splits, nil
}
