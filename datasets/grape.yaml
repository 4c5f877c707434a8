# Drone photos of vines, with boxes drawn in labelImg (docs/papers.md).
# The study's images are not public: point `source` at your own, with a Pascal VOC file beside each photo.
# A healthy photo needs its file too, without objects: labelImg's "Verify Image" writes one.
#
#   flight03/DJI_0041.jpg
#   flight03/DJI_0041.xml
source: ../data/grape
group: '([^/]+)/[^/]*$'       # the flight, which names each folder: its photos overlap
split: [0.7, 0.15, 0.15]
