import pytest
from PIL import Image

from helpers.detection_layouts import read_signs, write_images
from helpers.layouts import touch_files, write_text
from mlf_kelm_jax.data import _boxes, folders
from mlf_kelm_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("working_directory")


def read_box(header, cells):
    touch_files("f.png")
    [entry] = folders.listing(write_text("t.csv", f"filename,class,{header}\nf.png,a,{cells}"))
    return entry.box


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("xmin,ymin,xmax,ymax", "200,40,300,120"),
        ("width,height,X1,Y1,X2,Y2", "400,200,200.0,40,300,120"),
        ("Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2", "800,400,400,80,600,240"),
        ("x0,y0,x1,y1,width,height", "200,40,300,120,0,0"),
        ("Upper left corner X,Upper left corner Y,Lower right corner X,Lower right corner Y", "200,40,300,120"),
        ("width,height,x1,y1,x2,y2", '4 000,2 000,"2,000.0",400,"3.000,0",1 200'),
        ("top,left,bottom,right", "40,200,120,300"),
        ("xtl,ytl,xbr,ybr", "200,40,300,120"),
        ("x,y,width,height", "200,40,100,80"),
        ("left (px),top (px),w,h,width,height", "400,80,200,160,800,400"),
        ("width,height,bbox_x,bbox_y,bbox_width,bbox_height", "800,400,400,80,200,160"),
        ("bbox_x,bbox_y,bbox_width,bbox_height,image_width,image_height", "400,80,200,160,800,400"),
        ("XMin,XMax,YMin,YMax", '"0,5","0,75","0,2","0,6"'),
        ("x_center,y_center,width,height", ".625,.4,.25,.4"),
    ],
)
def test_parse_boxes_accepts_column_aliases(header, cells):
    image = Image.new("L", (400, 200))
    assert _boxes.resolve_box(read_box(header, cells), image, image.size, "f.png") == (200, 40, 300, 120)


@pytest.mark.parametrize("header", ["x,y", "width,height"])
def test_find_box_columns_ignores_position_or_size_alone(header):
    assert read_box(header, "400,200") is None


@pytest.mark.parametrize(
    "header",
    [
        "xmin,ymin,xmax",
        "width,height,xmin,ymin,xmax",
        "x1,y1,x2",
        "x_pos,y_pos,width,height",
        "startX,startY,endX,endY",
        "col,row,w,h",
        "tlx,tly,brx,bry",
        "bbox/0,bbox/1,bbox/2,bbox/3",
        "bbox",
        "region_shape_attributes",
    ],
)
def test_find_box_columns_rejects_incomplete_or_unknown_columns(header):
    with pytest.raises(InputError, match="not a complete box"):
        read_box(header, "10")


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("x1,y1,x2,y2", "1,1,9,", "t.csv, line 2: y2 is empty"),
        ("x1,y1,x2,y2", "9,1,3,9", "t.csv, line 2: .* no area"),
        ("x1,y1,x2,y2", "1,1,9,nan", "line 2: y2 is 'nan'"),
        ("x,y,w,h", "1.020,1,9,9", "line 2: x is '1.020'"),
        ("width,height,x1,y1,x2,y2", "1.920,900,1,1,9,9", "line 2: width is '1.920'"),
        ("x,y,w,h", ".5,.5,.8,.8", "centre or its corner"),
    ],
)
def test_parse_boxes_rejects_invalid_cells(header, cells, message):
    with pytest.raises(InputError, match=message):
        read_box(header, cells)


def test_other_columns_of_detect_are_ignored():
    write_images(".")
    header = "path,x1,y1,x2,y2,score,label,name,confidence,unknown,value,code,stream,parent"
    write_text("t.csv", f"{header}\nb.png,20,20,40,36,0.9,1,no,0.9,false,3.5,B14,,2\n")
    assert read_signs("t.csv") == [("b", "no")]
