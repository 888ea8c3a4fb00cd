"""Labels as labelling programs export them. A format of drawn objects is one file here, and one name in `READERS`."""

from tabcap_training.data.labels.coco import read_coco
from tabcap_training.data.labels.voc import read_voc
from tabcap_training.data.labels.yolo import read_yolo

READERS = {"COCO": read_coco, "YOLO": read_yolo, "Pascal VOC": read_voc}
"""Each takes a folder, its files and its notes, and gives no drawings if the folder is not in its format."""
