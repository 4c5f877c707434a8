# Coffee leaves with outlined lesions and a severity from 0 to 4, by Esgario, Krohling and Ventura (MIT licence):
# doi:10.1016/j.compag.2019.105162, github.com/esgario/lara2018. Point `source` at your copy, with each mask
# traced to Labelme polygons (`leaf` and `lesion`) beside its photo:
#
#   image,split,severity
#   test/1016.jpg,test,1
source: ../data/coffee-lesions/severity.csv
image: image
label: severity
ordered: true
annotations: image            # a photo's name stands for the .json beside it
