package ingest

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/data/ingest/picture"
	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// imageExtensions lists the extensions that mark a file as an image. Such a file is never skipped silently, even if
// it cannot be decoded.
var imageExtensions = strings.Fields(
	".png .jpg .jpeg .jpe .jfif .gif .bmp .webp .tif .tiff .heic .heif .avif .ppm .pgm .pbm .pnm")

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
	first int // the index of files[0] among all the files of the source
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
			children[name] = folder{path, rest[:n], f.first + len(f.files) - len(rest)}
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

// An arrangement is what the folders of a source say about its images.
type arrangement struct {
	// splits holds the folder of each split, if the source is divided so.
	splits [dataset.Test + 1]folder
	// classes holds each split's class folders by name. It is empty for a split whose images are not sorted by class.
	classes [dataset.Test + 1]map[string]folder
	// toPredict lists the folders whose names say that their images have no labels, such as seg_pred.
	toPredict []folder
	// problem says why the folders alone cannot label the images. A file of labels may still do so.
	problem error
}

// predictionWords lists the words that mark a folder or a shard of images without labels.
var predictionWords = strings.Fields("pred predict prediction predictions unlabeled unlabelled unsup inference")

func isForPredicting(name string) bool {
	_, words := splitWords(name)
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(predictionWords, word) })
}

// partFolder matches the name of a folder that holds one part of many images, such as part_2.
var partFolder = regexp.MustCompile(`(?i)(^|[^a-z])(part|batch|shard|chunk|fold|folder)[-_ ]?\d+$`)

// isContainer reports whether a folder's name says nothing of what its images show, as images_001 and part2 do.
func isContainer(name string) bool {
	_, others := splitWords(name)
	return len(others) == 0 && nameWord.MatchString(name) || partFolder.MatchString(name)
}

// splitOfFolder returns the split that a folder's name stands for, and the name's other words, such as "seg" in
// seg_train. A folder for evaluation is the test split, unless hasTest says that another folder is.
func splitOfFolder(name string, hasTest bool) (split dataset.Split, rest string, ok bool) {
	splits, others := splitWords(name)
	held := slices.IndexFunc(others, func(w string) bool { return w == "eval" || w == "evaluation" || w == "holdout" })
	switch {
	case len(splits) > 0:
		return splits[0], strings.Join(others, " "), len(splits) == 1 || !slices.Contains(splits, dataset.Test)
	case held >= 0 && hasTest:
		split = dataset.Validation
	case held >= 0:
		split = dataset.Test
	default:
		return 0, "", false
	}
	return split, strings.Join(slices.Delete(others, held, held+1), " "), true
}

// splitFolders returns the split of each folder that names one, or nil if the folders are classes. The words alone do
// not tell, since train, bullet_train and test_tube may be classes. The folders are splits if two of their names differ
// only in the split, if all their names are plain splits, or if one for training has class folders of its own.
func splitFolders(top map[string]folder) map[string]dataset.Split {
	hasTest := false
	for name := range top {
		split, found := splitOfPath(name)
		hasTest = hasTest || found && split == dataset.Test
	}
	splits, byRest := map[string]dataset.Split{}, map[string][]dataset.Split{}
	hasClasses, isPlain := false, false
	for name, f := range top {
		if split, rest, ok := splitOfFolder(name, hasTest); ok {
			splits[name], byRest[rest] = split, append(byRest[rest], split)
			if split == dataset.Train && len(f.unwrapped()) > 0 {
				hasClasses, isPlain = true, isPlain || rest == ""
			}
		}
	}
	isPaired := false
	for rest, named := range byRest { // Plain "train" and "valid" are no pair, since both are everyday words.
		hasPartner := slices.Contains(named, dataset.Test) || rest != "" && slices.Contains(named, dataset.Validation)
		isPaired = isPaired || slices.Contains(named, dataset.Train) && hasPartner
	}
	areAllNamed := len(splits) == len(top) && slices.Max(slices.Collect(maps.Values(splits))) != dataset.Train
	if isPaired || isPlain || hasClasses && areAllNamed || len(byRest[""]) == len(top) {
		return splits
	}
	return nil
}

// arrange finds the splits and the classes among the folders of a source.
func arrange(files []unpack.File) (a arrangement) {
	top := folder{files: files}.unwrapped()
	if len(top) == 0 {
		a.problem = errNoClasses
		return a
	}
	names, splits := slices.Sorted(maps.Keys(top)), splitFolders(top)
	if splits == nil {
		a.problem = refuseTwoLevels(top)
		if a.problem == nil {
			a.classes[dataset.Train] = top
		}
		return a
	}
	for _, name := range names {
		switch split, isSplit := splits[name]; {
		case isSplit && a.splits[split].files == nil:
			a.splits[split] = top[name]
		case isForPredicting(name):
			a.toPredict = append(a.toPredict, top[name])
		case a.problem == nil:
			a.problem = fmt.Errorf("the folders %s are not one each of train, val and test; "+
				"rename or remove %s, or set file to one folder", table.List(names), name)
		}
	}
	if a.splits[dataset.Train].files == nil {
		a.problem = fmt.Errorf("the source has the folders %s, and none named train; "+
			"set file to the one to train on", table.List(names))
	}
	for split, f := range a.splits {
		if a.problem == nil && f.files != nil {
			a.classes[split] = f.classFolders(a.classes[dataset.Train])
		}
	}
	return a
}

var errNoClasses = errors.New("images need a folder for each class, and at least two classes, " +
	"as in photos/cat/1.png and photos/dog/2.png, " +
	"or else a file such as labels.csv with the columns file_name and label")

// classFolders returns the class folders of a split. trained holds those of the training split, and is empty while
// they are being found. Another split may have a single class, which a folder such as test/images is not.
func (f folder) classFolders(trained map[string]folder) map[string]folder {
	for {
		children, _ := f.children()
		if len(children) != 1 {
			return children
		}
		for name, only := range children {
			_, isTrained := trained[name]
			isWrapper := isContainer(name) || isForPredicting(name) || strings.EqualFold(name, "unknown") ||
				strings.HasSuffix("/"+f.path, "/"+name+"/") || len(only.unwrapped()) > 0
			if len(trained) > 0 && (isTrained || !isWrapper) {
				return children
			}
			f = only
		}
	}
}

// refuseTwoLevels returns an error if several folders hold subfolders of the same names, since either level could be
// the classes.
func refuseTwoLevels(top map[string]folder) error {
	inner := map[string]int{}
	for _, f := range top {
		if children, hasImage := f.children(); !hasImage && len(children) > 1 {
			for child := range children {
				inner[child]++
			}
		}
	}
	for _, child := range slices.Sorted(maps.Keys(inner)) {
		if inner[child] > 1 {
			return fmt.Errorf("the folders %s hold folders of the same names, such as %s, "+
				"so it is not clear which are the classes; arrange them as train/CLASS and test/CLASS, "+
				"or set file to one folder", table.List(slices.Sorted(maps.Keys(top))), child)
		}
	}
	return nil
}

// commonFolder returns the deepest folder that holds all the files, which are sorted. It is "" or ends in a slash.
func commonFolder(files []unpack.File) string {
	first, last := files[0].Name, files[len(files)-1].Name
	n := 0
	for n < min(len(first), len(last)) && first[n] == last[n] {
		n++
	}
	return first[:strings.LastIndex(first[:n], "/")+1]
}
