package ingest

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// A table may lie in any folder, even the user's home, so the search for images beside it ends at these limits.
const (
	mostNearbyDepth   = 3
	mostNearbyFolders = 4096
	mostNearbyImages  = 1 << 21
)

// A neighbourhood holds the images in and below the folder of a table that the user has named alone.
type neighbourhood struct {
	source *unpack.Source
	folder string
	// files starts with the images on disk, which have only their names until they are opened.
	// The images in archives follow them.
	files  []unpack.File
	onDisk int
	index  *imageIndex
	// hasSplit says for each split whether the folder of some image names it.
	hasSplit [dataset.Test + 1]bool
}

// imagesBeside finds the images near the table at a path, also in zip archives such as train.zip. It passes over what
// cannot be read, and over folders that have a table of their own, since those are other datasets.
func imagesBeside(source *unpack.Source, tablePath string) *neighbourhood {
	n := &neighbourhood{source: source, folder: filepath.Dir(tablePath)}
	var folders []string
	if hasTableName(tablePath) { // A pipe has no such name, and no folder of its own.
		folders = []string{""}
	}
	var packed []unpack.File
	for i := 0; i < min(len(folders), mostNearbyFolders) && len(n.files) < mostNearbyImages; i++ {
		entries, _ := os.ReadDir(filepath.Join(n.folder, folders[i]))
		depth := strings.Count(folders[i], "/")
		isTable := func(entry fs.DirEntry) bool { return path.Ext(entry.Name()) == ".csv" }
		if depth == 1 && !isContainer(path.Base(folders[i])) && slices.ContainsFunc(entries, isTable) {
			continue
		}
		for _, entry := range entries {
			switch f := (unpack.File{Name: folders[i] + entry.Name()}); {
			case strings.HasPrefix(entry.Name(), ".") || entry.Name() == "__MACOSX":
			case hasImageName(f) && !entry.IsDir():
				n.files = append(n.files, f)
			case depth == 0 && f.Ext() == ".zip" && isContainer(strings.TrimSuffix(f.Base(), ".zip")):
				packed = append(packed, n.imagesIn(f.Name)...)
			case depth < mostNearbyDepth && (entry.IsDir() || entry.Type() == fs.ModeSymlink):
				folders = append(folders, f.Name+"/")
			}
		}
	}
	n.onDisk, n.files = len(n.files), append(n.files, packed...)
	for i, f := range n.files {
		if folder := path.Dir(f.Name); i == 0 || folder != path.Dir(n.files[i-1].Name) {
			split, found := splitOfPath(folder)
			n.hasSplit[split] = n.hasSplit[split] || found
		}
	}
	if len(n.files) > 0 {
		n.index = indexImages(n.files, func(int) bool { return true })
		n.index.root = ""
	}
	return n
}

func hasTableName(name string) bool {
	return slices.Contains(tableExtensions, unpack.File{Name: name}.Ext())
}

// imagesIn returns the images in an archive, as if it had been unpacked where it lies, or nil if it cannot be read.
func (n *neighbourhood) imagesIn(archive string) []unpack.File {
	files, isFolder, err := n.source.List(filepath.Join(n.folder, archive))
	if err != nil || isFolder {
		return nil
	}
	files, _ = n.source.Expand(files)
	return filter(files, hasImageName)
}

// find returns the images that a row could name. A bare name in test.csv never means an image in train/ if there is a
// folder for test images, and so on. An image on disk hides its copy in an archive.
func (n *neighbourhood) find(row labelRow) []int {
	images := n.index.find(row.name, "")
	if row.hasSplit && n.hasSplit[row.split] && (len(images) > 1 || !strings.Contains(row.name, "/")) {
		images = slices.DeleteFunc(images, func(i int) bool {
			split, found := splitOfPath(path.Dir(n.files[i].Name))
			return found && split != row.split
		})
	}
	isPacked := func(i int) bool { return i >= n.onDisk }
	if loose := slices.DeleteFunc(slices.Clone(images), isPacked); len(loose) > 0 {
		return loose
	}
	return images
}

// open returns the one image that a row names. Its error continues the words "FILE line N".
func (n *neighbourhood) open(row labelRow) (unpack.File, error) {
	images := n.find(row)
	switch {
	case len(images) == 0:
		return unpack.File{}, fmt.Errorf("names the image %.200q, which is not in or below the table's folder; "+
			"add it, or remove the row", row.name)
	case len(images) > 1:
		return unpack.File{}, fmt.Errorf("names %q, which could be %s or %s; write the folder and the extension in "+
			"the cell", row.name, n.files[images[0]].Name, n.files[images[1]].Name)
	case images[0] >= n.onDisk:
		return n.files[images[0]], nil
	}
	name := n.files[images[0]].Name
	files, isFolder, err := n.source.List(filepath.Join(n.folder, name))
	if err != nil || isFolder {
		return unpack.File{}, fmt.Errorf("names %s, which is not a file that can be read", name)
	}
	files[0].Name = name
	return files[0], nil
}

// refuseLoneLabels returns an error if a table that the user has named alone has a column that names images near it.
// Read as a table, such a file would train a model on the images' ids. all lists the files of the source.
func (r *reading) refuseLoneLabels(f unpack.File, all []unpack.File) error {
	if r.Spec.Format != nil {
		return nil
	}
	images, index := filter(all, hasImageName), (*imageIndex)(nil)
	remedy := "remove file and set label_file to " + f.Name
	if source := r.Spec.GetSource(); r.Spec.File == nil && !IsURL(source) {
		near := imagesBeside(r.files, source)
		images, index = near.files, near.index
		remedy = "give the file's folder as the source"
	} else if len(images) > 0 {
		index = indexImages(images, func(int) bool { return true })
	}
	// A large table beside a few plots is not worth opening a second time.
	const mostBytesPerImage = 64 << 10
	if int64(len(images)) < max(2, f.Size()/mostBytesPerImage) {
		return nil
	}
	l, _ := r.openLabelFile(f, index) // The reader of tables reports any fault of the file.
	if l == nil {
		return nil
	}
	column := l.imageColumns[0]
	for _, name := range slices.Concat(r.Spec.GetIgnore(), r.Spec.GetCategorical(), r.Spec.GetNumeric()) {
		if listed, err := l.cells.Find("", name); err == nil && listed == column {
			return nil // The user has said what the column is.
		}
	}
	for _, cells := range l.sample {
		if found := index.find(cells[column], l.folder); found != nil {
			return fmt.Errorf("%s: column %q names images, such as %s; %s to train on the images, "+
				"or set format to table to train on the columns", f.Name, l.cells.Names()[column],
				images[found[0]].Name, remedy)
		}
	}
	return nil
}
