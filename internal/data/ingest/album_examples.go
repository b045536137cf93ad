package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/data/readoption"
	"github.com/assay/assay/internal/engine/dataset"
)

// listExamples labels the images of an album, and accounts for each of its other files.
func (r *reading) listExamples(a *album) (set imageSet, err error) {
	if len(a.labelFiles) == 0 {
		err = cmp.Or(a.folders.problem, r.refuseLabelFileOptions())
	}
	for _, step := range []func(*album) error{r.applyLabelFiles, r.applyFolders, r.leaveOutUnlabelled} {
		if err == nil {
			err = step(a)
		}
	}
	if err != nil {
		return set, err
	}
	scheme, err := r.albumScheme(a)
	if err != nil {
		return set, err
	}
	type labelled struct {
		file  int32
		label float32
	}
	var splits [dataset.Test + 1][]labelled
	for i, e := range a.entries {
		if e.role == byFolder || e.role == byRow {
			splits[e.split] = append(splits[e.split], labelled{int32(i), scheme.value(e.label)})
			set.count++
		}
	}
	set.classes = scheme.classes
	for split, examples := range splits {
		if len(examples) == 0 {
			continue
		}
		if most := int(r.Spec.GetMaxRows()); most > 0 && len(examples) > most {
			// Folders are sorted by class, so their first rows are the first images of each class in turn.
			slices.SortStableFunc(examples, func(x, y labelled) int {
				return cmp.Compare(a.entries[x.file].order, a.entries[y.file].order)
			})
			examples = examples[:most]
			r.noteCut(dataset.Split(split))
		}
		// This order gives the same images one hash, whether folders or a file label them.
		slices.SortFunc(examples, func(x, y labelled) int {
			return cmp.Or(cmp.Compare(x.label, y.label), cmp.Compare(x.file, y.file))
		})
		files := a.files
		set.splits[split] = func(visit func(example) error) error {
			for _, e := range examples {
				if err := visit(example{files[e.file], e.label}); err != nil {
					return err
				}
			}
			return nil
		}
	}
	return set, r.accountForRest(a, set.count)
}

// refuseLabelFileOptions returns an error for an option that only a file of labels could use.
func (r *reading) refuseLabelFileOptions() error {
	for _, name := range readoption.Given(r.Spec) {
		if slices.Contains(strings.Fields(labelFileOptions), name) {
			return fmt.Errorf("%s does not apply to images that their folders label; remove it, "+
				"or set label_file to a file of labels", name)
		}
	}
	return nil
}

// applyFolders labels the images of each split that has class folders and that no file of labels covers.
func (r *reading) applyFolders(a *album) error {
	for split, classes := range a.folders.classes {
		if a.listed[split] {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(classes)) {
			class := classes[name]
			_, isTrained := a.folders.classes[dataset.Train][name]
			if !utf8.ValidString(name) {
				return fmt.Errorf("the name of the class %q is not UTF-8; rename its folder", name)
			} else if !isTrained && !a.listed[dataset.Train] && !r.Spec.GetUnseenClasses() {
				return fmt.Errorf("%s is a class that has no training images%s; rename or remove it, "+
					"or set unseen_classes if the model may always get it wrong",
					class.path, nearClass(name, slices.Sorted(maps.Keys(a.folders.classes[dataset.Train]))))
			}
			var order int32
			for i := range class.files {
				if e := &a.entries[class.first+i]; e.isImage && e.role == unused {
					e.role, e.order = byFolder, order
					order++
				}
			}
		}
	}
	return nil
}

// leaveOutUnlabelled leaves out the test images that have no labels or hidden ones, and the rows that lack a label.
func (r *reading) leaveOutUnlabelled(a *album) error {
	var surveys [dataset.Test + 1]labelSurvey
	for _, e := range a.entries {
		if (e.role == byRow || e.role == byFolder) && !r.lacksLabel(e.label) {
			r.surveyLabel(&surveys[e.split], e.label)
		}
	}
	if err := r.requireLabels(a, surveys[dataset.Train].rows, surveys[dataset.Validation].rows); err != nil {
		return err
	}
	for _, f := range a.folders.toPredict {
		for i := range f.files {
			if e := &a.entries[f.first+i]; e.isImage && e.role == unused {
				e.role = unlabelled
			}
		}
	}
	testIsHidden := r.isHidden(&surveys[dataset.Test], &surveys[dataset.Train])
	if err := r.refusePlaceholders(a, &surveys[dataset.Test], &surveys[dataset.Train]); err != nil {
		return err
	}
	var dropped tally
	byTop, root := map[string]int{}, commonFolder(a.files)
	for i := range a.entries {
		e, name := &a.entries[i], a.files[i].Name
		if e.split == uint8(dataset.Test) && testIsHidden && e.isImage && (e.role == byRow || e.role == unused) {
			e.role = unlabelled
		}
		switch {
		case e.role == unlabelled:
			top, _, _ := strings.Cut(strings.TrimPrefix(path.Dir(name)+"/", root), "/")
			byTop[root+top]++
		case e.role == byRow && r.lacksLabel(e.label) && r.Spec.Missing == nil:
			return fmt.Errorf("the row of %s has no label; give it one, or set missing to drop", name)
		case e.role == byRow && r.lacksLabel(e.label):
			e.role = accounted
			dropped.add(name)
		}
	}
	for _, top := range slices.Sorted(maps.Keys(byTop)) {
		r.noteUnlabelled(fmt.Sprintf("a set of %d images in %s", byTop[top], cmp.Or(top, "the source")))
	}
	if dropped.count > 0 {
		r.note("images whose rows have no label are left out: %s", &dropped)
	}
	return nil
}

// refusePlaceholders returns an error if a file gives every test image the label 0, as competitions do to show where
// the answers go. A model would otherwise be scored against those zeros.
func (r *reading) refusePlaceholders(a *album, test, training *labelSurvey) error {
	const fewRows = 5
	isListed := slices.ContainsFunc(a.entries, func(e albumEntry) bool {
		return e.role == byRow && e.split == uint8(dataset.Test)
	})
	areZero := len(test.distinct) == 1 && (test.distinct["0"] || test.distinct["0.0"])
	if !isListed || !areZero || test.rows < fewRows || len(training.distinct) < 2 || r.Spec.LabelKind != nil {
		return nil
	}
	return fmt.Errorf("all %d test images have the label 0; remove their column of labels if it only holds "+
		"placeholders, or set label_kind to classes or real if the labels are true", test.rows)
}

// requireLabels returns an error if the training images, or those in a folder for validation, have no labels. trained
// and validated count the labelled images of those splits.
func (r *reading) requireLabels(a *album, trained, validated int) error {
	const remedy = "sort them into a folder for each class, " +
		"or add a file such as labels.csv with the columns file_name and label"
	switch train, validation := a.folders.splits[dataset.Train], a.folders.splits[dataset.Validation]; {
	case trained == 0 && len(a.labelFiles) > 0:
		return errors.New("no table of the source gives a training image a label; " + remedy)
	case trained == 0:
		return fmt.Errorf("%s has no folder for each class, so its images have no labels; %s", train.path, remedy)
	case validated == 0 && validation.files != nil && !r.Spec.GetPartial():
		return fmt.Errorf("%s has no folder for each class, so its images have no labels; %s, "+
			"or set partial to leave them out", validation.path, remedy)
	}
	return nil
}

// albumScheme returns the classes of an album, or the scheme of its real labels.
func (r *reading) albumScheme(a *album) (labelScheme, error) {
	var survey labelSurvey
	for _, e := range a.entries {
		if e.role == byRow || e.role == byFolder {
			r.surveyLabel(&survey, e.label)
		}
	}
	trained := a.folders.classes[dataset.Train]
	areFolders := true // Every label is the name of a training folder, so the classes are in the folders' order.
	for label := range survey.distinct {
		areFolders = areFolders && trained[label].files != nil
	}
	if at := slices.IndexFunc(a.labelFiles, func(l *labelFile) bool { return l.label >= 0 }); at >= 0 &&
		(!areFolders && (a.listed[dataset.Train] || survey.notNumber == "") || r.Spec.GetLabelKind() == "real") {
		survey.file, survey.column = a.labelFiles[at].name(), a.labelFiles[at].cells.Names()[a.labelFiles[at].label]
		return r.chooseScheme(&survey)
	} else if r.Spec.GetLabelKind() == "real" {
		return labelScheme{}, errors.New("label_kind is real, and the images' folders are classes; remove it")
	}
	classes := append(slices.Collect(maps.Keys(survey.distinct)), r.emptyClasses(a)...)
	slices.Sort(classes)
	classes = slices.Compact(classes)
	return namedClasses(classes), r.refuseTwinFolders(classes)
}

// emptyClasses returns the names of the empty folders beside the training classes. They stay classes, so that the
// other classes keep their numbers when the folders are filled.
func (r *reading) emptyClasses(a *album) (names []string) {
	for name, class := range a.folders.classes[dataset.Train] { // Any class will do, since all have one parent.
		names = slices.DeleteFunc(r.files.EmptyFolders(a.files, strings.TrimSuffix(class.path, name+"/")),
			func(name string) bool { return isContainer(name) && name != "train" || !utf8.ValidString(name) })
		break
	}
	if len(names) > 0 {
		r.note("these class folders are empty, and stay classes that the model will not learn: %s", table.List(names))
	}
	return names
}

// refuseTwinFolders returns an error if two class folders look like two spellings of one class.
func (r *reading) refuseTwinFolders(classes []string) error {
	var words []string
	for _, name := range classes {
		if utf8.RuneCountInString(name) > 1 { // Single letters are exempt, because "a" and "A" may well differ.
			words = append(words, table.Tidy(name))
		}
	}
	if first, second, found := table.SpelledTwoWays(words); found && r.Spec.LabelKind == nil {
		return fmt.Errorf("the images have both the classes %q and %q, whose names differ only in spelling; "+
			"merge their folders, or set label_kind to classes if they are two classes", first, second)
	}
	return nil
}

// accountForRest names the files of an album that nothing has used, and returns an error if many of them look like
// data. examples is the number of images that are used.
func (r *reading) accountForRest(a *album, examples int) error {
	var images, others []unpack.File
	for i, e := range a.entries {
		if e.role == unused && e.isImage {
			images = append(images, a.files[i])
		} else if e.role == unused {
			others = append(others, a.files[i])
		}
	}
	if len(images)+len(others) == 0 {
		return nil
	}
	lost := strayData(slices.Concat(images, others), func(yield func(string) bool) {
		for i, e := range a.entries {
			if e.isImage && e.role != unused && !yield(a.files[i].Name) {
				return
			}
		}
	})
	remedy := "convert them to PNG in their class's folder, or move them away"
	if len(a.labelFiles) > 0 {
		remedy = "give them rows in " + a.labelFiles[0].name() + ", or move them away"
	}
	if err := r.checkPassedOver(lost, examples, fmt.Sprintf("beside %d images", examples), remedy); err != nil {
		return err
	}
	if len(images) > 0 {
		r.note("images that no folder or row labels are passed over: %s", &tally{len(images), images[0].Name})
	}
	if len(others) > 0 {
		r.note("files that are not images are passed over: %s", &tally{len(others), others[0].Name})
	}
	return nil
}
