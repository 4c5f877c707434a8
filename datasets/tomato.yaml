# Tomato seedlings under heat, a row per plant and day (docs/papers.md).
# The study's images are not public: point `source` at your own table, with these columns:
#
#   plant,day,photo,thermal,air,outlines,grade
#   17,3,rgb/17_3.jpg,thermal/17_3.csv,40,rgb/17_3.json,1
source: ../data/tomato/plants.csv
image: photo
thermal: thermal              # a FLIR JPEG, a per-pixel CSV or a float TIFF
air_temperature: air          # °C
# Labelme: curl, droop, shrink, wilt and yellowing. A healthy plant needs a file without shapes;
# a blank cell means that the photo was not annotated.
annotations: outlines
label: grade                  # 0 normal, 1 mild, 2 severe
ordered: true
group: plant
split: [0.57, 0.1, 0.33]      # the study's 2:1, with validation plants taken from the training part
canopy: {side: warmer, bins: [20, 23, 26, 29, 32, 35]}
