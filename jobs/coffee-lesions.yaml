# Severity of coffee leaves from segmented lesions, beside the same grader on the true masks.
#   cropsweep run jobs/coffee-lesions.yaml data.source=PATH/severity.csv
data: ../datasets/coffee-lesions.yaml
task: grade

model: {name: mask-rcnn, backbone: resnet18}

# Chosen on the true masks of the training and validation leaves. The lesions' share of the leaf grades
# 90% of the validation leaves correctly, their area 82% and their count 78%; the four graders differ little.
grader:
  name: svm
  classes: [lesion]
  symptoms: [shares]

compare:
  true-masks: {grader.masks: labelled}
